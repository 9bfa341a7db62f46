import io
import json
import re
import sys

import numpy as np
import pytest

from few_shot import FewShotError
from few_shot.datasets import draw_glyph
from few_shot.predict import Classifier, leave_one_out
from few_shot.predict.scores import describe, wilson_interval
from tests.predict.samples import small_model, write_support
from tests.predict.test_classifier import every_variant, files_of


@every_variant
def test_it_is_a_classifier_fitted_on_the_others(method, options, support):
    model, files = small_model(method, **options), files_of(support)
    expected = {}
    for file in files:
        others = [other for other in files if other != file]
        labels = [other.parent.name for other in others]
        if file.parent.name in labels:
            classifier = Classifier(model).fit(others, labels)
            (answer,) = classifier.predict_proba(file)
            if (label := classifier.classes_[answer.argmax()]) != file.parent.name:
                expected[str(file)] = label, pytest.approx(answer.max(), abs=1e-4)
    score = leave_one_out(model, support)
    found = {row["path"]: (row["predicted"], row["probability"]) for row in score["mistakes"]}
    assert found == expected != {}
    assert (score["scored"], score["accuracy"]) == (7, (7 - len(expected)) / 7)


@pytest.fixture
def misfiled(tmp_path):
    """Three drawings with blots in several places, of which one lies in the wrong class."""
    for name, characters in {"a": [0, 0, 0, 1], "lone": [2], "汉字": [1, 1, 1]}.items():
        (tmp_path / name).mkdir()
        for number, character in enumerate(characters):
            drawing = draw_glyph(character, 0).convert("L")
            drawing.paste(0, (5 + 20 * number, 2, 13 + 20 * number, 10))
            drawing.save(tmp_path / name / f"{number}.png")
    return tmp_path


def test_a_misfiled_example_is_found(model_file, misfiled, caplog, monkeypatch):
    score = json.loads(json.dumps(leave_one_out(model_file, misfiled), allow_nan=False))
    assert not caplog.records
    assert score["classes"] == [
        {"label": "a", "examples": 4, "scored": 4, "correct": 3, "accuracy": 0.75},
        {"label": "lone", "examples": 1, "scored": 0, "correct": None, "accuracy": None},
        {"label": "汉字", "examples": 3, "scored": 3, "correct": 3, "accuracy": 1.0},
    ]
    assert score["confused"] == [{"label": "a", "predicted": "汉字", "count": 1}]
    text = describe(score)
    assert text.startswith("Leave-one-out accuracy: 85.7% (95% interval 48.7% to 97.4%)\n6 of 7")
    assert "a 3/4 75.0%\nlone - needs a second example\n汉字 3/3" in re.sub(" +", " ", text)
    assert "class taken for times\na 汉字 1\n" in re.sub(" +", " ", text)
    assert text.endswith(str(misfiled / "a" / "3.png"))

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    text = describe(score | {"mistakes": score["mistakes"] * 13})
    assert text.isascii()
    assert "\nand 3 more, which --json lists\n" in text


def test_the_backbone_sees_each_example_once(support, monkeypatch):
    model, seen = small_model(), []
    embed = model.learner.embed
    monkeypatch.setattr(model.learner, "embed", lambda x: seen.append(len(x)) or embed(x))
    leave_one_out(Classifier(model, cache=False).fit(support))
    assert sum(seen) == 8


def test_arrays_with_numbers_for_labels():
    images = np.stack([draw_glyph(number % 2, number) for number in range(4)])
    score = leave_one_out("proto-omniglot", images, np.array([7, 7, 8, 8]))
    assert (score["accuracy"], json.dumps(score["mistakes"][0]["path"])) == (0, "null")
    assert describe(score).split()[-6:] == [*"782872"]


def test_what_cannot_be_scored_is_refused(model_file, support, tmp_path):
    with pytest.raises(FewShotError, match="single example"):
        leave_one_out(model_file, write_support(tmp_path / "few", {"a": 1, "b": 1}))
    with pytest.raises(FewShotError, match="--k 4"):
        leave_one_out(small_model("maml", k=3), support)


@pytest.mark.parametrize(("correct", "count"), [(0, 20), (1, 29), (81, 263), (10, 10)])
def test_the_interval_is_scipys(correct, count):
    from scipy.stats import binomtest

    expected = binomtest(correct, count).proportion_ci(method="wilson")
    assert wilson_interval(correct, count) == pytest.approx(list(expected), abs=1e-4)
