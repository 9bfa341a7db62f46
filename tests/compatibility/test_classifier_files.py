"""Classifier files that an earlier release wrote keep opening, answering and taking edits."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from few_shot.checkpoints.container import CLASSIFIER_FORMAT
from few_shot.datasets import draw_glyph
from few_shot.predict import Classifier
from tests.compatibility.classifiers import CHARACTERS, FOLDER, answers

RECORDED = {
    f"{folder}/{file}": expected
    for folder in (f"classifier{version}" for version in range(1, CLASSIFIER_FORMAT + 1))
    for file, expected in json.loads((FOLDER / folder / "answers.json").read_bytes()).items()
}


def assert_as_recorded(classifier, file):
    found, expected = answers(classifier), RECORDED[file]
    assert found["labels"] == expected["labels"]
    assert found["threshold"] == pytest.approx(expected["threshold"], abs=1e-4)
    for key in "probabilities", "familiarity":
        np.testing.assert_allclose(found[key], expected[key], atol=1e-4)


@pytest.mark.parametrize("file", RECORDED)
def test_a_classifier_gives_the_answers_that_it_gave(file):
    classifier = Classifier.load(FOLDER / file)
    assert_as_recorded(classifier, file)
    assert [Image.open(io.BytesIO(x.thumbnail)).format for x in classifier.examples_] == [
        "JPEG"
    ] * 6


@pytest.mark.parametrize("file", RECORDED)
def test_its_features_are_still_those_of_its_images(file):
    classifier = Classifier.load(FOLDER / file)
    first = classifier.examples_[0]
    classifier.remove(first).add_class(first.label, draw_glyph(CHARACTERS[0], 0))
    assert_as_recorded(classifier, file)
