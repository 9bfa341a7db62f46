"""Answers are right with no flag to ask for it."""

import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import f1_score

from few_shot import FewShotError
from few_shot.checkpoints import load_model
from few_shot.checkpoints.published import pretrained_file
from few_shot.core.features import adapt, answers
from few_shot.datasets import draw_glyph, read_labelled
from few_shot.eval import evaluate_classifier, evaluate_model
from few_shot.predict import Classifier, leave_one_out
from tests.pages import ROOT
from tests.predict.samples import save, small_model, write_support
from tests.predict.test_classifier import every_variant

DRAWINGS = ROOT / "examples/drawings"
BLANK = Image.new("L", (105, 105), 255)


def glyphs(characters, hands):
    return [draw_glyph(character, hand) for hand in hands for character in characters]


def classes_of(shared, name):
    return read_labelled(shared / "data" / f"{name}.zip").part("train")


@pytest.fixture(scope="module")
def cases(shared, tmp_path_factory):
    zipfile.ZipFile(shared / "data/cases.zip").extractall(folder := tmp_path_factory.mktemp("x"))
    return folder / "cases"


def test_a_blank_page_is_unknown_unless_a_class_is_forced():
    classifier = Classifier("drawings").fit(DRAWINGS / "support")
    assert classifier.predict(BLANK) == "unknown"
    assert "unknown" not in classifier.predict(DRAWINGS / "queries")
    assert classifier.set_params(unknown=False).predict(BLANK) in classifier.classes_


def test_a_photo_is_no_drawing(shared):
    photos = [files[0] for files in classes_of(shared, "objects").values()]
    answers = Classifier("drawings").fit(DRAWINGS / "support").predict(photos)
    assert np.mean(answers == "unknown") > 0.85


@pytest.mark.slow
def test_steel_is_no_fruit(shared):
    try:
        pretrained_file("photos")
    except FewShotError as error:
        pytest.skip(str(error))
    groceries = read_labelled(shared / "data/groceries.zip")
    (a, b), (c, d) = (
        [groceries.part(x)[y] for y in ("Lemon", "Banana")] for x in ("train", "test")
    )
    classifier = Classifier("photos").fit([*a, *b], ["Lemon"] * len(a) + ["Banana"] * len(b))
    steel = [files[0] for files in classes_of(shared, "steel_defects").values()]
    assert {*classifier.predict(steel)} == {"unknown"}
    assert "unknown" not in classifier.predict([*c, *d])


@pytest.mark.slow
def test_a_light_model_catches_foreign_images_too(shared):
    try:
        pretrained_file("resnet18")
    except FewShotError as error:
        pytest.skip(str(error))
    birds = classes_of(shared, "birds")
    examples = [(file, label) for label, files in birds.items() for file in files[:5]]
    classifier = Classifier("resnet18").fit(*zip(*examples, strict=True))
    known = [file for files in birds.values() for file in files[5:15]]
    foreign = [files[0] for files in classes_of(shared, "objects").values()]
    assert np.mean(classifier.predict(known) == "unknown") <= 0.01
    assert np.mean(classifier.predict(foreign) == "unknown") >= 0.85


@pytest.mark.parametrize(("labels", "unknown"), [([1, 2], -1), ([-1, 1], -2), ([0.0, 1.0], -1)])
def test_among_numbers_unknown_is_one_that_scorers_take(labels, unknown):
    classifier = Classifier("proto-omniglot").fit(glyphs([0, 1], [0]), labels)
    answers = classifier.predict([*glyphs([0, 1], [1]), BLANK])
    assert f1_score([*labels, unknown], answers, average="macro") == 1


@every_variant
def test_an_example_gets_its_own_label(method, options):
    images, labels = glyphs([0, 1], range(8)), [0, 1] * 8
    labels[0] = 1  # A correction, against seven others of its kind.
    classifier = Classifier(small_model(method, **options)).fit(images, labels)
    assert classifier.predict(images).tolist() == labels


def test_a_correction_mends_close_likenesses():
    classifier = Classifier("drawings").fit(glyphs([600, 601], range(30)), [*"ab"] * 30)
    variants = [draw_glyph(604, hand) for hand in range(9)]
    other = "a" if classifier.predict_proba(variants).mean(0).argmax() else "b"
    assert np.mean(classifier.add_class(other, variants[0]).predict(variants[1:]) == other) > 0.8


@pytest.mark.parametrize(("model", "least"), [("drawings", 0.85), ("drawings-v2", 0.9)])
def test_dots_tell_letters_apart(cases, model, least):
    minimal = cases / "lost-dots/minimal"
    assert Classifier(model).fit(minimal / "support").predict(minimal / "query.png") == "dotted"
    letters = Classifier(model).fit(cases / "lost-dots/train")
    assert letters.score(cases / "lost-dots/test") > least


def test_a_thin_stem_stays(cases):
    classifier = Classifier("drawings").fit(cases / "lost-stem/support")
    queries = [cases / "lost-stem" / f"{x}.png" for x in ("gamma", "gamma-padded", "ring")]
    assert classifier.predict(queries).tolist() == ["08", "08", "09"]


def test_a_stray_example_is_named_and_leaves_the_threshold(tmp_path):
    folder = write_support(tmp_path, dict.fromkeys("abc", 4))
    before = Classifier("proto-omniglot", unknown=True).fit(folder).threshold_
    save(draw_glyph(700, 0), folder / "a/stray.png")
    classifier = Classifier("proto-omniglot", unknown=True).fit(folder)
    assert classifier.threshold_ == pytest.approx(before, abs=0.02)
    assert [each["name"] for each in evaluate_classifier(classifier)["strays"]] == ["a/stray.png"]


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_copies_lift_no_score(model_file, tmp_path, suffix):
    folder = write_support(tmp_path / "examples", dict.fromkeys("abcdef", 2))
    before, test = leave_one_out(model_file, folder), shutil.copytree(folder, tmp_path / "test")
    for file in [*folder.glob("*/*")]:
        Image.open(file).convert("L").save(file.with_name(f"{file.stem}_copy.{suffix}"), quality=90)
    assert leave_one_out(model_file, folder)["accuracy"] == before["accuracy"] < 1
    save(draw_glyph(0, 9), test / "b/wrong.png")
    assert Classifier("proto-omniglot").fit(folder).score(test) == 0


def test_twelve_bit_queries_are_not_read_as_dark_ones(model_file, support):
    deep = Image.fromarray(np.asarray(draw_glyph(0, 9).convert("L")).astype(np.uint16) << 4)
    with pytest.raises(FewShotError, match="--bit-depth"):
        Classifier(model_file).fit(support).predict(deep)
    classifier = Classifier(model_file, bit_depth=12).fit(support)
    np.testing.assert_equal(*map(classifier.predict_proba, (deep, draw_glyph(0, 9))))


@pytest.mark.parametrize("head", ["simpleshot", "finetune"])
def test_a_head_of_prototypes_does_not_centre_on_its_examples(head):
    learner = load_model("proto-omniglot", head).learner
    features = np.float32([[9, 0], [0, 1], [1, 0.1]])  # Centred, the query would be the second.
    support, query = np.split(features, [2])
    state = adapt(learner, support, np.eye(2))
    assert answers(learner, state, query).argmax() == 0


def test_maml_is_scored_as_predict_answers_too(command):
    settings = {"dataset": "glyphs", "episodes": 100}
    both = evaluate_model("maml-omniglot", **settings)
    alone = evaluate_model(load_model("maml-omniglot", inductive=True), **settings)
    assert both["inductive_accuracy"] == alone["accuracy"] != both["accuracy"]
    out = command("eval", "maml-omniglot", "--dataset", "glyphs", "--episodes", 100)[1]
    assert f"{both['accuracy']:.2%}" in out and f"{alone['accuracy']:.2%}" in out


def test_heic_without_its_extra_gets_an_error_row(model_file, support, queries):
    queries[0].with_name("photo.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    program = "import sys; sys.modules['pillow_heif'] = None; import few_shot.__main__ as x; "
    command = [sys.executable, "-c", program + "sys.exit(x.main())", "predict", model_file]
    done = subprocess.run(
        [*command, "--support", support, queries[0].parent, "--json"], capture_output=True
    )
    assert done.returncode == 1 and "[heic]" in json.loads(done.stdout)[-1]["error"]


def test_an_ambiguous_array_is_refused(model_file, support):
    rows = np.stack(
        [np.asarray(x.convert("L").resize((28, 28))).ravel() for x in glyphs(range(18), [0])]
    )
    with pytest.raises(FewShotError, match="18 flattened images"):
        Classifier(model_file).fit(support).predict(rows)
    with pytest.raises(FewShotError, match="one colour image or three grey ones"):
        Classifier("proto-cifar-fs").fit(support).predict(np.zeros((3, 32, 32)))


def test_a_second_set_of_images_is_not_passed_over(command, model_file, support, queries):
    words = "predict", model_file, "--support", support, "--support", queries[0].parent, *queries
    status, _, err = command(*words)
    assert status == 2 and "--support takes one value" in err
