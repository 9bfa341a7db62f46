import json

import numpy as np
import pytest
from PIL import Image

from few_shot import Classifier, FewShotError, parity
from few_shot.callbacks import Callback
from few_shot.checkpoints.packing import backbone_hash
from few_shot.datasets import draw_glyph, read_labelled
from few_shot.distill import checking, distill, job, students
from few_shot.distill.lesson import Pile, lesson_of
from few_shot.distill.views import _suits
from few_shot.export import export_model
from few_shot.predict.unknown import strictness_of
from tests.distill.conftest import COLOURS, patch
from tests.predict.conftest import command  # noqa: F401
from tests.serve.browsing import expect, press
from tests.serve.conftest import browser, fitted, serve, support, visit  # noqa: F401
from tests.serve.samples import as_form

QUICK = {"student": "small", "image_size": 32, "epochs": 2}


@pytest.fixture(scope="module")
def student(home, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patched:  # The cache may hold one from an earlier run.
        patched.setattr(job, "private_cache", tmp_path_factory.mktemp)
        result = distill(home / "teacher", home / "pile", home / "small", verbose=False, **QUICK)
    assert result["passed"] and result["student"]["agreement"] > 0.9
    return home / "small"


def test_the_student_is_an_ordinary_classifier_file(home, student):
    small, teacher = map(Classifier.load, (student, home / "teacher"))
    assert small.score(home / "test") > 0.9 and small.reject == 0.4
    assert [x.name for x in small.examples_] == [x.name for x in teacher.examples_]
    assert small.predict(Image.new("RGB", (9, 9))) == ["unknown"]
    small.add_class("drawing", [draw_glyph(0, 0), draw_glyph(1, 0)])
    assert small.predict(draw_glyph(2, 0)) == ["drawing"]
    assert student.stat().st_size < 7e6


def test_it_knows_nothing_but_its_pile(home, student):
    small = Classifier.load(student)
    assert np.mean(small.predict([draw_glyph(x, 0) for x in range(20)]) == "unknown") > 0.85
    assert "unknown" not in small.predict(home / "test")


@pytest.mark.parametrize(("unknown", "most_lost"), [(None, 0.03), (True, 0.15)])
def test_examples_that_training_drew_together_do_not_make_it_strict(student, unknown, most_lost):
    small = Classifier.load(student).set_params(unknown=unknown)
    for example in small.examples_:  # Near copies stand in for the closest that it may draw them.
        pixels = np.array(patch(COLOURS[example.label], int(example.name.split("/")[-1][0])))
        small.add([pixels ^ 1], [example.label])
    new = [patch(colour, seed) for colour in COLOURS.values() for seed in range(100, 200)]
    assert np.mean(small.predict(new) == "unknown") <= most_lost


def test_a_graph_is_as_strict_with_a_class_from_outside_the_pile(student, tmp_path):
    pytest.importorskip("paddle2onnx")
    small = Classifier.load(student).add_class("drawing", [draw_glyph(x, 0) for x in range(5)])
    assert (strictness_of(small.gallery_) > 1).sum() == 5
    assert export_model(small, tmp_path / "a.onnx")["max_difference"] < 1e-4


@pytest.mark.slow
def test_a_student_of_leaves_takes_no_object_for_one(home, shared, tmp_path):
    leaves, objects = (
        read_labelled(shared / f"data/{x}.zip").part("train") for x in ("leaves", "objects")
    )
    examples = [(file, label) for label, files in leaves.items() for file in files[:5]]
    teacher = Classifier(students.NETWORKS["small"], cache=False).fit(*zip(*examples, strict=True))
    pile, rest = (
        [x for files in leaves.values() for x in files[part]] for part in np.s_[5:40, 40:]
    )
    distill(teacher, pile, tmp_path / "a", student="small", image_size=128, force=True)
    small = Classifier.load(tmp_path / "a")
    assert np.mean(small.predict(rest) == "unknown") <= 0.01
    foreign = [files[0] for files in objects.values()]
    assert np.mean(small.predict(foreign) == "unknown") > 0.85
    hands = read_labelled(shared / "data/hand_signs.zip").part("train")["5"]
    small.add_class("hand", hands[:5])
    assert np.mean(small.predict(foreign) == "unknown") > 0.85
    assert np.mean(small.predict(hands[5:]) == "hand") > 0.85


@pytest.mark.slow
def test_it_matches_its_twin(student):
    pytest.importorskip("torch")
    report = parity.check_model(student)
    assert report, str(report)


def test_its_int8_graph_is_small_and_as_right(home, student, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    export_model(student, graph := tmp_path / "a.onnx", int8=True, pixels=True)
    files = sorted(home.glob("test/*/*"))
    shares, _ = runtime.InferenceSession(graph).run(
        None, {"pixels": np.array([*map(Image.open, files)])}
    )
    np.testing.assert_allclose(shares, Classifier.load(student).predict_proba(files), atol=0.03)
    assert graph.stat().st_size < 3e6


def test_a_killed_run_goes_on_to_the_same_student(home, student, tmp_path, monkeypatch):
    class Killer(Callback):
        def on_epoch_begin(self, epoch, logs):
            begun.append(epoch)
            if begun == [1, 2]:
                raise KeyboardInterrupt

    begun = []
    monkeypatch.setattr(job, "private_cache", lambda _: tmp_path)
    given = home / "teacher", home / "pile", home / "again"
    with pytest.raises(KeyboardInterrupt):
        distill(*given, callbacks=[Killer()], **QUICK)
    distill(*given, callbacks=[Killer()], **QUICK)
    distill(*given, callbacks=[Killer()], test=home / "test", overwrite=True, **QUICK)
    assert begun == [1, 2, 2]
    assert len({backbone_hash(Classifier.load(x).model) for x in (student, home / "again")}) == 1


def test_a_poor_student_is_written_only_if_forced(home, student, command, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(checking, "MOST_EXPECTED_LOSS", -1)
    words = (
        "distill",
        home / "teacher",
        home / "pile",
        "--out",
        tmp_path / "a",
        "--student",
        "small",
    )
    words += "--image-size", 32, "--epochs", 2
    status, out, _ = command(*words)
    assert status == 1 and "not accuracy" in out and "Nothing was written" in out
    assert not (tmp_path / "a").exists()
    assert command(*words, "--force")[0] == 0 and "exists" in command(*words, "--force")[2]
    result = json.loads(command(*words, "--test", home / "test", "--overwrite", "--json")[1])
    assert result["passed"] and result["student"]["test"]["tested"] == 21


def test_the_check_catches_a_student_that_is_wrong(home, student):
    lesson = lesson_of(
        Classifier.load(home / "teacher").predictor(), Pile([*home.glob("pile/*")]), ()
    )
    wrong = Classifier.load(student)
    wrong.relabel([x for x in wrong.examples_ if x.label == "red"][1:], "blue")
    wrong.relabel([x for x in wrong.examples_ if x.name.startswith("green")], "red")
    wrong.add_class("green", draw_glyph(0, 0))
    assert checking.checked(wrong, lesson)["expected_loss"] > 0.25


def test_nothing_that_checks_or_tests_is_learnt_from(home, tmp_path):
    pile, test = sorted(home.glob("pile/*")), sorted(home.glob("test/*/*"))
    for file in pile:
        Image.open(file).save(tmp_path / f"{file.stem}.jpg", quality=100, subsampling=0)
    foreign = Image.new("RGB", (9, 9))
    everything = Pile([*pile, *tmp_path.iterdir(), *test, foreign])
    lesson = lesson_of(Classifier.load(home / "teacher").predictor(), everything, test)
    kept, learnt = (
        {getattr(lesson.sources[x], "stem", x) for x in each}
        for each in (lesson.checked, lesson.trained)
    )
    assert len(kept) >= 15 and not kept & learnt
    assert len(lesson.sources) == 9 + 2 * len(pile) + 1
    assert lesson.answers[-1] == -1 and np.ptp(lesson.targets[-1]) == 0


def test_a_mirror_is_not_used_where_it_changes_the_class():
    left, right = (np.random.default_rng(x).normal(np.eye(8)[x] * 9, 1, (20, 8)) for x in (0, 1))
    upright = np.r_[left, right] / np.linalg.norm(np.r_[left, right], axis=1, keepdims=True)
    answers = np.arange(2).repeat(20)
    assert _suits(upright, upright, answers) and not _suits(upright[::-1], upright, answers)


@pytest.mark.parametrize(
    ("count", "options", "cause"),
    [
        (20, {}, "A student needs 60"),
        (90, {"max_size": 2}, "smallest"),
        (90, {"student": "drawings"}, "no pretrained"),
        (90, {"student": "medium"}, "give small"),
    ],
)
def test_what_cannot_work_is_refused(home, tmp_path, count, options, cause):
    with pytest.raises(FewShotError, match=cause):
        distill(home / "teacher", [*home.glob("pile/*")][:count], tmp_path / "a", **QUICK | options)


def test_the_exported_page_gives_the_labels_of_predict(home, student, browser, tmp_path):  # noqa: F811
    pytest.importorskip("paddle2onnx")
    try:
        export_model(student, tmp_path / "page", format="web")
    except FewShotError as error:
        pytest.skip(str(error)) if "Cannot download" in str(error) else pytest.fail(str(error))
    Image.new("RGB", (30, 20), "white").save(tmp_path / "blank.png")
    files = [*sorted(home.glob("test/*/*"))[::3], tmp_path / "blank.png"]
    page, asked = browser.new_page(locale="en-GB"), []
    page.on("request", lambda request: asked.append(request.url.partition(":")[0]))
    page.goto((tmp_path / "page/index.html").as_uri())
    expect(page.get_by_role("button", name="Camera")).to_be_enabled()
    for file, label in zip(files, Classifier.load(student).predict(files), strict=True):
        page.locator("input").set_input_files(file)
        expect(page.locator("#answer")).to_have_text(label)
    page.locator("input").set_input_files(student)
    expect(page.locator("#answer")).to_be_empty()
    press(page, "Camera")
    expect(page.locator("#ranks progress")).to_have_count(len(COLOURS))
    assert {*asked} <= {"file", "blob", "data"}
    page.context.close()


def test_the_served_page_makes_it_small(home, serve, visit, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(students, "ladder", lambda *_: [students.Student("small", 32)])
    monkeypatch.setattr(job, "_EPOCHS", (2, 2))
    page = visit(client := serve(Classifier.load(home / "teacher"), tmp_path / "served"))
    for words in "That needs 60 or more", "That is agreement, not accuracy":
        press(page, "Download")
        press(page, "Make it small", False)
        # The training kernels may have to be compiled first.
        expect(page.get_by_text(words)).to_be_visible(timeout=300_000)
        if "needs" in words:
            client.post(
                "/pile", files=as_form({x.name: x.read_bytes() for x in home.glob("pile/*")})
            )
    with page.expect_download() as download:
        press(page, "Classifier file", False)
    assert Classifier.load(download.value.path()).score(home / "test") > 0.9
    assert client.get("/small/onnx").content[:1] == b"\x08"
