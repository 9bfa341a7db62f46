"""`photos`: its text tower, and names on their way from a folder to the answers."""

import json
import shutil

import numpy as np
import paddle
import pytest
from PIL import Image

from examples.make_parts import draw_part
from few_shot import FewShotError
from few_shot.backbones._text_tower import tokenise
from few_shot.checkpoints import load_model, pretrained
from few_shot.checkpoints.published import pretrained_file
from few_shot.datasets import draw_glyph, prepare_image
from few_shot.eval import evaluate_model
from few_shot.export import export_model
from few_shot.fit.__main__ import main as fit
from few_shot.methods import ridge
from few_shot.predict import Classifier
from few_shot.predict.__main__ import main as predict
from tests.predict.samples import save

COLOURS = {"red": (200, 30, 30), "green": (30, 160, 50), "blue": (30, 50, 200)}


def paint(folder, names=COLOURS, shots=2):
    for name, colour in zip(names, COLOURS.values(), strict=True):
        (folder / name).mkdir(parents=True)
        for shot in range(shots):
            Image.new("RGB", (40, 30), tuple(x + 9 * shot for x in colour)).save(
                folder / name / f"{shot}.png"
            )
    return folder


@pytest.fixture
def real():
    try:
        return pretrained_file("photos"), pretrained_file("photos", "spiece.model")
    except FewShotError as error:
        pytest.skip(str(error))


@pytest.fixture
def read(small, monkeypatch):
    """The texts that were read. A colour's vector leans to the next colour's images."""
    texts, model = [], load_model("photos")
    images = [
        prepare_image(Image.new("RGB", (9, 9), x), model.card.images) for x in COLOURS.values()
    ]
    pooled = model.learner.embed(paddle.to_tensor(np.stack(images))).numpy()[:, :64]
    vectors = dict(zip(COLOURS, pooled + 0.3 * np.roll(pooled, 1, axis=0), strict=True))

    def embed_texts(_, __, new):
        texts.extend(new)
        return np.stack([vectors[text.split()[-1][:-1]] for text in new])

    monkeypatch.setattr(pretrained, "embed_texts", embed_texts)
    return texts


def test_tokens_are_the_publishers(shared, real):
    recorded = np.load(shared / "reference/recorded/siglip.npz")
    np.testing.assert_equal(
        tokenise(recorded["texts"].tolist(), real[1], 64)[0], recorded["token_ids"]
    )
    (long,) = tokenise(["cat " * 500], real[1], 64)[0]
    assert len(long) == 64 and long[-1] == 1 != long[-2]


@pytest.mark.slow
def test_text_features_are_the_publishers(shared, real):
    recorded = np.load(shared / "reference/recorded/siglip.npz")
    found = load_model("photos").learner.encoder.embed_texts(recorded["texts"].tolist())
    assert abs(found - recorded["text_features"]).max() < 1e-4 * abs(found).max()


def test_both_towers_come_from_a_folder_that_is_the_model(small, tmp_path):
    folder = shutil.move(small / "photos", tmp_path / "copy")
    (folder / "spiece.model").write_bytes(b"not a vocabulary")
    with pytest.raises(FewShotError, match=r"copy.spiece\.model is damaged"):
        load_model(folder).learner.embed_names(["cat", "dog"])


@pytest.mark.parametrize(
    ("any_script", "prompts"),
    [
        (True, ["a photo of cat.", "a photo of кот.", "一张划痕的照片。", "一张猫的照片。"]),
        (False, ["a photo of cat."]),
    ],
)
def test_a_model_is_given_the_scripts_that_it_reads(small, any_script, prompts):
    learner, texts = load_model("photos").learner, []
    learner.encoder.reads_any_script = any_script
    learner.encoder.embed_texts = lambda new: texts.extend(new) or np.ones((len(new), 64), "f")
    learner.embed_names(["cat", "猫", "01_划痕", "类别1", "新建文件夹 (2)", "Кот", "7"])
    assert texts == prompts


def test_a_description_is_read_in_place_of_a_label(read, tmp_path):
    folder, file = paint(tmp_path / "a", ["A1", "A2", "A3"]), tmp_path / "a.classifier"
    texts = [word for n, x in enumerate(COLOURS, 1) for word in ("--describe", f"A{n}", x)]
    assert fit(["photos", "--support", str(folder), "--out", str(file), *texts]) == 0
    named = Classifier("photos").fit(paint(tmp_path / "b"))
    found, query = Classifier.load(file), Image.new("RGB", (9, 9), (150, 90, 40))
    assert found.classes_.tolist() == ["A1", "A2", "A3"]
    np.testing.assert_allclose(
        found.predict_proba(query), named.predict_proba(query)[:, ::-1], 1e-4
    )


def test_names_are_read_once_and_only_if_they_can_help(read, tmp_path, capsys):
    def probability(folder, *flags):
        query = min(folder.glob("*/0.png"), key=lambda path: Image.open(path).getpixel((0, 0)))
        assert predict(["photos", "--support", str(folder), str(query), "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)[0]["probability"]

    named, numbered = paint(tmp_path / "a"), paint(tmp_path / "b", ["class_3", "class_2", "1"])
    plain = probability(named, "--no-names")
    assert probability(numbered) == pytest.approx(plain, abs=1e-6) and not read
    assert probability(named) != pytest.approx(plain, abs=1e-6)
    read.clear()
    Classifier("photos").fit(named).add_class("red", Image.new("RGB", (9, 9), "red"))
    assert read == ["a photo of blue.", "a photo of green.", "a photo of red."]


def test_episodes_get_the_names_of_their_own_classes(read, tmp_path, monkeypatch):
    weights, weigh = [], ridge.name_weight
    monkeypatch.setattr(ridge, "name_weight", lambda *x: weights.append(weigh(*x)) or weights[-1])
    evaluate_model(
        "photos", dataset=paint(tmp_path / "a"), k_test=3, n_test=1, q_test=1, episodes=9
    )
    assert len(weights) == 9 and min(weights) > 0


def test_a_classifier_file_keeps_the_names_and_reads_only_new_ones(read, tmp_path):
    folder = paint(tmp_path / "a")
    shutil.rmtree(folder / "green")
    shutil.rmtree(folder / "blue")
    queries = [Image.new("RGB", (9, 9), colour) for colour in COLOURS.values()]
    fitted = Classifier("photos").add(folder).add_class("green")
    fitted.save(tmp_path / "a.classifier")
    read.clear()
    loaded = Classifier.load(tmp_path / "a.classifier")
    np.testing.assert_equal(loaded.predict_proba(queries), fitted.predict_proba(queries))
    loaded.add_class("red", queries[0])
    assert not read
    assert loaded.add_class("blue").predict(queries).tolist() == [*COLOURS]
    assert read == ["a photo of blue."]


@pytest.mark.parametrize(("name", "flags"), [("class_3", []), ("green", ["--no-names"])])
def test_a_class_of_no_examples_needs_a_name_that_is_read(read, tmp_path, capsys, name, flags):
    folder = paint(tmp_path / "a", ["red", "1", "2"])
    (folder / name).mkdir()
    assert (
        predict(["photos", "--support", str(folder), str(folder / "1"), "--empty-classes", *flags])
        == 2
    )
    assert f"{name!r} has no images" in capsys.readouterr().err


@pytest.mark.parametrize("format", ["onnx", pytest.param("paddle", marks=pytest.mark.slow)])
def test_a_graph_holds_the_prior(read, tmp_path, format):
    pytest.importorskip("paddle2onnx")
    classifier = Classifier("photos").fit(paint(tmp_path / "a"))
    result = export_model(classifier, tmp_path / f"graph.{format}", format=format)
    assert result["max_difference"] < 1e-4 and len(read) == 3
    assert result["card"]["images"]["mean"] == result["card"]["images"]["deviation"] == [0.5] * 3


def test_an_empty_folder_is_a_class_only_if_asked(read, tmp_path, capsys):
    folder = paint(tmp_path / "a")
    for file in (folder / "green").iterdir():
        file.unlink()
    words = ["photos", "--support", str(folder), str(folder / "red/0.png"), "--json", "--top", "9"]
    for flags, ways in ([], 2), (["--empty-classes"], 3):
        assert predict([*words, *flags]) == 0
        assert len(json.loads(capsys.readouterr().out)[0]["top"]) == ways


def test_a_class_of_no_examples_leaves_the_others_their_threshold(real, tmp_path):
    folder, queries = tmp_path / "a", [draw_glyph(0, 9), draw_part(0)[0]]
    for hand in range(6):
        save(draw_glyph(hand % 2, hand), folder / str(hand % 2) / f"{hand}.png")
    plain = Classifier("photos").fit(folder)
    named = plain.copy().add_class("zebra")
    assert named.threshold_ == plain.threshold_ > 0.1
    closest = [answer.closest for answer in named.answer_each(queries)]
    assert named.predict(queries).tolist() == ["0", "zebra" if closest[1] == "zebra" else "unknown"]


def test_a_graph_knows_an_image_that_a_name_wins(read, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    random = np.random.default_rng(0)
    images = [random.normal(x, 5, (9, 9, 3)).astype(np.uint8) for x in COLOURS.values()]
    classifier = (
        Classifier("photos", precision="float32")
        .fit(images[:2], ["red", "green"])
        .add_class("blue")
    )
    assert classifier.predict(images).tolist() == [*COLOURS]
    export_model(classifier, tmp_path / "a.onnx")
    feed = {"images": np.stack([*map(classifier.encoder.prepare, images)])}
    _, familiarity = runtime.InferenceSession(tmp_path / "a.onnx").run(None, feed)
    np.testing.assert_allclose([familiarity, classifier.familiarity(images)], 1, atol=1e-4)
