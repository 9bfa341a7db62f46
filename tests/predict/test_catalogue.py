"""Galleries too large to be fitted anew after each edit."""

import numpy as np
import pytest

from few_shot import Classifier
from few_shot.checkpoints import load_model
from few_shot.core import features
from few_shot.gallery import Example
from few_shot.predict import heads, leave_one_out


def invented(count, ways, seed=0):
    centres = np.random.default_rng(0).normal(0, 1, (ways, 64))
    labels = np.arange(count) % ways
    found = centres[labels] + np.random.default_rng(seed).normal(0, 0.3, (count, 64))
    return [
        Example(f"{seed}-{number}", label, None, b"", row, f"{number:08}{seed}")
        for number, (label, row) in enumerate(zip(labels.tolist(), np.float32(found), strict=True))
    ]


def classifier_of(examples, method="ridge"):
    classifier = Classifier(load_model("proto-omniglot", method), cache=False)
    return classifier.edit(lambda gallery: gallery.add(examples))


def test_a_running_fit_equals_a_fresh_one(monkeypatch):
    classifier, queries = classifier_of(invented(1700, 10)), invented(20, 10, seed=1)
    classifier.predictor().answers(queries)
    classifier.remove_class(3).relabel("0-1", 2).restore(invented(5, 5, seed=2)).rename_class(4, 40)
    found = np.stack([each.features for each in queries])
    learner, gallery = classifier.model.learner, classifier.gallery_
    fresh = features.answers(learner, features.adapt(learner, *heads.task_of(gallery)), found)
    monkeypatch.setattr(features, "adapt", None)
    np.testing.assert_allclose(heads.probabilities(gallery, found), fresh, atol=1e-4)


@pytest.mark.parametrize("method", ["ridge", "proto"])
def test_thousands_of_classes_are_shortlisted(method, tmp_path):
    classifier_of(invented(12_000, 6000), method).save(tmp_path / "kept")
    classifier = Classifier.load(tmp_path / "kept")
    answers = classifier.predictor().answers(invented(50, 6000, seed=1))
    assert [answer.label for answer in answers] == [*range(50)]


def test_a_sample_of_a_large_gallery_is_scored():
    score = leave_one_out(classifier_of(invented(4000, 10)))
    assert (score["protocol"], score["scored"], score["accuracy"]) == ("held-out", 800, 1)


def test_an_edit_writes_only_what_changed(tmp_path):
    classifier_of(invented(5000, 10)).save(file := tmp_path / "kept")
    before = file.read_bytes()
    Classifier.load(file).restore(invented(1, 1, seed=1)).save(file)
    pages = (
        np.frombuffer(x[: len(before)], "u1").reshape(-1, 4096) for x in (before, file.read_bytes())
    )
    assert len(before) > 2e6 and 0 < sum(map(np.any, np.not_equal(*pages))) < 20
