import io
import itertools
import logging
import zipfile

import numpy as np
import paddle
import pytest
from PIL import Image, ImageOps

from few_shot import FewShotError
from few_shot.core import features
from few_shot.core.episode import Episode
from few_shot.core.registry import METHODS
from few_shot.datasets import ImageSettings, draw_glyph, prepare_image
from few_shot.predict import Classifier, heads
from tests.predict.samples import CLASSES, SHOTS, save, small_model, write_queries, write_support

VARIANTS = [
    *[(method, {"frequency": False} if method == "fedsnet" else {}) for method in METHODS],
    ("proto", {"distance": "cosine", "learn_scale": True, "temperature": 0.2, "views": 4}),
    ("matching", {"distance": "l2", "temperature": 4.0, "fce": True, "lstm_layers": 2}),
]
every_variant = pytest.mark.parametrize(("method", "options"), VARIANTS, ids=str)
LABELS = [name for name, count in SHOTS.items() for _ in range(count)]


def files_of(support):
    return sorted(support.glob("*/*.png"), key=lambda path: path.parts)


def prepared(paths):
    return np.stack([prepare_image(path, ImageSettings()) for path in paths])


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_three_lines(model_file, support):
    classifier = Classifier(model_file).fit(support)
    assert classifier.classes_.tolist() == CLASSES
    assert classifier.predict(files_of(support)).tolist() == LABELS


@every_variant
def test_answers_are_those_of_an_inductive_episode(method, options, support, queries, monkeypatch):
    monkeypatch.setattr(features, "batch_size", lambda *_: 3)
    model = small_model(method, **options)
    classifier = Classifier(model).fit(support)
    found = np.stack([each.features for each in classifier.encoder.all(queries)])
    answers = heads.probabilities(classifier.gallery_, found)
    assert_same(classifier.predict_proba(queries)[:2], answers[:2])  # No example is that near.

    model.learner.transductive = False
    monkeypatch.setattr(model.learner, "refine", lambda state, queries: state, raising=False)
    one_hot = np.eye(4, dtype="float32").repeat(list(SHOTS.values()), axis=0)
    parts = prepared(files_of(support)), one_hot, prepared(queries), np.arange(4)
    with paddle.no_grad():
        logits = model.learner(Episode(*(paddle.to_tensor(part[None]) for part in parts)))
    assert_same(answers, paddle.nn.functional.softmax(logits[0]).numpy())
    assert answers.std(axis=0).max() > 0.01


@every_variant
def test_an_answer_does_not_depend_on_the_other_queries(method, options, support, queries):
    model = small_model(method, **options)
    model.learner.train()
    weights = model.learner.weights()
    classifier = Classifier(model).fit(support)
    alone = np.concatenate([classifier.predict_proba(query) for query in queries])
    assert_same(classifier.predict_proba(queries), alone)
    assert all(layer.training for layer in model.learner.sublayers(include_self=True))
    np.testing.assert_equal(model.learner.weights(), weights)


@every_variant
def test_order_and_late_classes_change_nothing(method, options, support, queries):
    model, files = small_model(method, **options), files_of(support)
    expected = Classifier(model).fit(support).predict_proba(queries)
    assert_same(Classifier(model).fit(files[::-1], LABELS[::-1]).predict_proba(queries), expected)

    late = Classifier(model).fit(files[2:-1], LABELS[2:-1])
    late.add_class(CLASSES[0], support / CLASSES[0]).add_class(CLASSES[-1], files[-1])
    assert late.classes_.tolist() == CLASSES
    assert_same(late.predict_proba(queries), expected)


def test_every_kind_of_image(model_file, support, queries):
    classifier = Classifier(model_file).fit(support)
    expected = classifier.predict_proba(queries)
    images = [draw_glyph(character, 9) for character in range(4)]
    grey = np.stack(images)
    colour = np.stack([image.convert("RGB") for image in images])
    files = [io.BytesIO(query.read_bytes()) for query in queries]
    names = np.array([str(query) for query in queries])
    folder = queries[0].parent
    for many in (
        images,
        iter(images),
        grey,
        grey / 255,
        colour,
        prepared(queries),
        files,
        names,
        folder,
    ):
        assert_same(classifier.predict_proba(many), expected)
    for one in (images[0], grey[0], colour[0], str(queries[0]), files[0]):
        assert_same(classifier.predict_proba(one), expected[:1])
    assert classifier.predict([]).shape == (0,)
    assert classifier.predict_proba([]).shape == (0, 4)


def test_numbers_stay_numbers(model_file):
    images = np.stack([draw_glyph(character, 0) for character in range(3)])
    classifier = Classifier(model_file).fit(images, np.array([10, 2, 7]))
    assert classifier.classes_.tolist() == [2, 7, 10]
    assert classifier.predict(images).tolist() == [10, 2, 7]


def test_an_endless_stream_through_one_buffer(model_file, support, queries, monkeypatch):
    monkeypatch.setattr(features, "batch_size", lambda *_: 3)
    classifier, frame, taken = (
        Classifier(model_file).fit(support),
        np.empty((105, 105), "uint8"),
        [],
    )

    def camera():
        for index in itertools.count():
            taken.append(index)
            frame[:] = np.asarray(draw_glyph(index % 4, 9))
            yield frame

    answers = list(itertools.islice(classifier.predict_each(camera()), 4))
    assert_same(answers, classifier.predict_proba(queries))
    assert len(taken) == 6


def test_a_damaged_query_raises_or_takes_its_place(model_file, support, queries):
    classifier = Classifier(model_file).fit(support)
    expected = classifier.predict_proba(queries)
    queries[1].write_bytes(queries[1].read_bytes()[:100])
    with pytest.raises(FewShotError, match=r"1 alpha beta\.PNG"):
        classifier.predict(queries)
    answers = list(classifier.predict_each(queries))
    assert isinstance(answers.pop(1), FewShotError)
    assert_same(answers, expected[[0, 2, 3]])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "images and their labels"),
        (["a", "b"], r"4 image\(s\) and 2 label"),
        ("abcd", "list of labels"),
        (["a"] * 4, "two or more classes"),
        (["a", "b", 1, 2], "mix text and numbers"),
        (["a", "b", None, "c"], "text or a number"),
        ([1, 2, 3, float("nan")], "text or a number"),
        (np.eye(4), "text or a number"),
    ],
)
def test_bad_labels(model_file, queries, labels, message):
    with pytest.raises(FewShotError, match=message):
        Classifier(model_file).fit(queries, labels)


def test_use_before_fit(model_file, queries):
    classifier = Classifier(model_file)
    assert not hasattr(classifier, "classes_")
    with pytest.raises(FewShotError, match=r"fit\(\)"):
        classifier.predict(queries)


def test_a_failure_keeps_the_earlier_classes(support, queries):
    classifier = Classifier(small_model("maml", k=4)).fit(support)
    expected = classifier.predict_proba(queries)
    for images, message in [(queries, "--k 5"), ([], "no images"), (["gone.png"], "gone.png")]:
        with pytest.raises(FewShotError, match=message):
            classifier.add_class(CLASSES[0] if "gone" in message else "new", images)
    assert classifier.classes_.tolist() == CLASSES
    assert_same(classifier.predict_proba(queries), expected)


def test_a_diverged_model_is_refused(support, queries):
    model = small_model()
    model.learner.score = lambda state, features: paddle.full([len(features), 4], np.nan)
    with pytest.raises(FewShotError, match="NaN"):
        Classifier(model).fit(support).predict(queries)


def test_invert_and_its_warning(model_file, support, queries, tmp_path, caplog):
    dark_support = write_support(tmp_path / "dark", change=ImageOps.invert)
    dark_queries = write_queries(tmp_path / "dark pile", ImageOps.invert)

    def run(invert, examples, pile):
        caplog.clear()
        answers = Classifier(model_file, invert=invert).fit(examples).predict_proba(pile)
        return answers, [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]

    expected, warnings = run(False, support, queries)
    answers, more_warnings = run(True, dark_support, dark_queries)
    assert_same(answers, expected)
    assert warnings == more_warnings == []

    (warning,) = run(False, dark_support, dark_queries)[1]
    assert "add --invert" in warning
    (warning,) = run(False, support, [*queries, dark_queries[2]])[1]
    assert str(dark_queries[2]) in warning
    (warning,) = run(True, support, queries)[1]
    assert "leave out --invert" in warning


def test_bold_shapes_and_dark_photos_are_not_called_inverted(model_file, support, tmp_path, caplog):
    bold = ImageOps.expand(Image.new("L", (80, 80), 0), 10, 255)
    Classifier(model_file).fit(support).predict(save(bold, tmp_path / "bold.png"))
    photos = small_model(images=ImageSettings("photo", 16, 3))
    Classifier(photos).fit(write_support(tmp_path / "dark", change=ImageOps.invert))
    assert "invert" not in caplog.text.replace(str(tmp_path), "")


def test_every_sample_format_gets_an_answer(model_file, support, shared, tmp_path):
    with zipfile.ZipFile(shared / "data" / "image_formats.zip") as archive:
        archive.extractall(tmp_path / "formats")
        count = sum(name.endswith((".png", ".jpg")) for name in archive.namelist())
    assert len(Classifier(model_file).fit(support).predict(tmp_path / "formats")) == count >= 170


def test_the_logistic_head_does_not_overlook_a_small_class():
    images = [draw_glyph(character, hand) for character in range(3) for hand in range(6)][5:]
    gallery = Classifier(small_model("baseline")).fit(images, [0] + [1] * 6 + [2] * 6).gallery_
    assert heads.probabilities(gallery, gallery.examples[0].features[None]).argmax() == 0
