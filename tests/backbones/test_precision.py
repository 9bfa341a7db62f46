"""--precision, from the flag to the classifier file."""

import copy

import numpy as np
import paddle
import pytest

from few_shot import FewShotError
from few_shot.checkpoints import load_model
from few_shot.core import features
from few_shot.core.runtime import full_precision
from few_shot.fit.__main__ import main as fit
from few_shot.kernels.dense import FORMS
from few_shot.predict import Classifier
from few_shot.predict.__main__ import main as predict
from tests.backbones.small import noise
from tests.backbones.test_photos import paint

needs_int8 = pytest.mark.skipif("int8" not in FORMS, reason="This CPU has no AVX2.")


def embedded(model):
    return features.extract(model.learner, noise(1, 3, 224, 224).numpy())


def gap(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def test_only_photos_is_reduced_unasked(small):
    found = {x: load_model(x).card.precision for x in ("photos", "dinov2-small", "proto-omniglot")}
    assert found == {"photos": "int8", "dinov2-small": "float32", "proto-omniglot": "float32"}


@needs_int8
@pytest.mark.parametrize("name", ["photos", "dinov2-small"])
def test_it_changes_the_features_a_little_or_on_another_cpu_not_at_all(small, name, monkeypatch):
    exact, reduced = (load_model(name, precision=each) for each in ("float32", "int8"))
    assert 1e-4 < gap(embedded(reduced), embedded(exact)) < 0.03
    with full_precision():
        np.testing.assert_array_equal(embedded(reduced), embedded(exact))
    monkeypatch.delitem(FORMS, "int8")
    np.testing.assert_array_equal(embedded(reduced), embedded(exact))


@needs_int8
@pytest.mark.parametrize("change", ["step", "set_value"])
def test_it_follows_the_weights(small, change):
    model = load_model("photos")
    before, weight = embedded(model), model.learner.encoder[1][1].contract.weight
    if change == "step":
        (weight * weight).sum().backward()
        paddle.optimizer.SGD(1.0, [weight]).step()
    else:
        weight.set_value(-weight.numpy())
    assert gap(embedded(model), before) > 0.05
    np.testing.assert_array_equal(embedded(model), embedded(copy.deepcopy(model)))


def test_a_classifier_file_records_it(small, tmp_path, capsys):
    folder, file = paint(tmp_path / "a"), str(tmp_path / "colours.fewshot")
    for precision in "int8", "float32":
        flags = ["--no-names", "--precision", precision]
        assert fit(["photos", "--support", str(folder), "--out", file, *flags]) == 0
        fresh = Classifier(load_model("photos", names=False, precision=precision)).fit(folder)
        stored = Classifier.load(file)
        assert stored.model.card.precision == precision
        found, wanted = (each.predict_proba(folder / "red") for each in (stored, fresh))
        np.testing.assert_array_equal(found, wanted)
    assert predict([file, str(folder / "red"), "--precision", "int8"]) == 2
    assert "--precision cannot change it" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("proto-omniglot", {"precision": "int8"}, "is for transformers"),
        ("resnet18", {"precision": "int8"}, "is for transformers"),
        ("photos", {"precision": "int4"}, "must be one of float32, int8"),
        ("photos", {"precision": "int8", "dtype": "float64"}, "rules out"),
    ],
)
def test_what_cannot_be_had_is_refused(small, name, given, message):
    with pytest.raises(FewShotError, match=message):
        load_model(name, **given)


@needs_int8
def test_the_reduced_weights_are_kept_for_the_next_command(small, tmp_path, monkeypatch):
    monkeypatch.setenv("FEW_SHOT_CACHE", str(tmp_path / "cache"))
    wanted = embedded(load_model("photos"))
    monkeypatch.setattr(np, "rint", None)
    np.testing.assert_array_equal(embedded(load_model("photos")), wanted)
