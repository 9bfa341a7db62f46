"""Classifier files that an earlier release wrote keep opening, answering and taking edits."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from few_shot import FewShotError
from few_shot.checkpoints.container import CLASSIFIER_FORMAT
from few_shot.checkpoints.published import pretrained_file
from few_shot.datasets import draw_glyph
from few_shot.predict import Classifier
from tests.compatibility.classifiers import CHARACTERS, FOLDER, answers

FOLDERS = ["classifier1-published", *(f"classifier{x + 1}" for x in range(CLASSIFIER_FORMAT))]
RECORDED = {
    f"{folder}/{file}": expected
    for folder in FOLDERS
    for file, expected in json.loads((FOLDER / folder / "answers.json").read_bytes()).items()
}


@pytest.fixture(params=RECORDED)
def file(request):
    if request.param.endswith("photos.classifier"):
        try:
            pretrained_file("photos")
        except FewShotError as error:
            pytest.skip(str(error))
    return request.param


def assert_as_recorded(classifier, file):
    found, expected = answers(classifier), RECORDED[file]
    assert found["labels"] == expected["labels"]
    assert found["threshold"] == pytest.approx(expected["threshold"], abs=1e-4)
    for key in "probabilities", "familiarity":
        np.testing.assert_allclose(found[key], expected[key], atol=1e-4)


def test_a_classifier_gives_the_answers_that_it_gave(file):
    classifier = Classifier.load(FOLDER / file)
    assert_as_recorded(classifier, file)
    assert [Image.open(io.BytesIO(x.thumbnail)).format for x in classifier.examples_] == [
        "JPEG"
    ] * 6


def test_its_features_are_still_those_of_its_images(file):
    classifier = Classifier.load(FOLDER / file)
    first = classifier.examples_[0]
    classifier.remove(first).add_class(first.label, draw_glyph(CHARACTERS[0], 0))
    assert_as_recorded(classifier, file)


def test_it_is_whole_after_it_is_written_again(file, tmp_path):
    copy = shutil.copy(FOLDER / file, tmp_path)
    before = Classifier.load(copy)
    Classifier.load(copy).add_class(before.classes_[0], draw_glyph(9, 9)).save(copy)
    after = Classifier.load(copy)
    (new,) = {x.name for x in after.examples_} - {x.name for x in before.examples_}
    assert_as_recorded(after.remove(new), file)
    for name in "name", "label", "path", "thumbnail":
        assert [getattr(x, name) for x in after.examples_] == [
            getattr(x, name) for x in before.examples_
        ]
