"""`export --int8`: a smaller graph, its check on the examples, and its refusals."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from few_shot import FewShotError
from few_shot.checkpoints import load_model
from few_shot.datasets import prepare_image
from few_shot.export import export_model, onnx_format
from few_shot.export.__main__ import main as export
from few_shot.predict import Classifier
from tests.backbones.conftest import small, small_checkpoints  # noqa: F401
from tests.backbones.small import noise
from tests.backbones.test_photos import paint

pytestmark = pytest.mark.usefixtures("onnx_extra")

DRAWINGS = Path(__file__).parents[2] / "examples/drawings"


def run(file, images):
    return onnx_format.run([file], [{"images": images}], file.parent)[0]


@pytest.mark.parametrize(
    "name", ["proto-omniglot", pytest.param("drawings", marks=pytest.mark.slow)]
)
def test_convolutions_answer_new_images_as_before(name, tmp_path, capsys):
    support = shutil.copytree(DRAWINGS / "support", tmp_path / "support")
    classifier, out = Classifier(name).fit(support), tmp_path / "small.onnx"
    classifier.save(file := tmp_path / "signs.classifier")
    shutil.rmtree(support / "alpha")  # Its thumbnail stands in.
    assert export([str(file), "--int8", "--out", str(out), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["int8"]["examples"], result["int8"]["changed"]) == (5, 0)
    assert result["int8"]["size_ratio"] < 1 / 3 and result["card"]["precision"] == "int8"
    queries = sorted((DRAWINGS / "queries").iterdir())
    images = np.stack([prepare_image(path, classifier.model.card.images) for path in queries])
    np.testing.assert_allclose(run(out, images), classifier.predict_proba(queries), atol=0.02)


def test_a_transformer_keeps_its_features_in_any_batch(small, tmp_path):  # noqa: F811
    model = load_model("photos", names=False, precision="float32")
    classifier, out = Classifier(model).fit(paint(tmp_path / "a")), tmp_path / "small.onnx"
    assert export_model(classifier, out, graph="encoder", int8=True)["int8"]["changed"] == 0
    images = noise(2, 3, 224, 224)
    found, wanted = run(out, images.numpy()), model.learner.embed(images).numpy()
    assert 1e-4 < np.linalg.norm(found - wanted) / np.linalg.norm(wanted) < 0.03
    np.testing.assert_allclose(run(out, images.numpy()[:1]), found[:1], atol=1e-5)


def test_a_graph_that_lost_its_answers_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("few_shot.export.int8._HEADROOM", 1000)
    classifier, out = Classifier("proto-omniglot").fit(DRAWINGS / "support"), tmp_path / "a.onnx"
    with pytest.raises(FewShotError, match=r"\d of 5 examples get another answer .* limit is 2%"):
        export_model(classifier, out, int8=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "a.onnx"], "Give --support DIR"),
        (["--out", "a.onnx", "--graph", "encoder"], "Give --support DIR"),
        (["--out", "a", "--format", "paddle"], "--int8 is for ONNX"),
    ],
)
def test_what_cannot_be_checked_is_refused(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert export(["proto-omniglot", "--int8", *flags]) == 2
    assert message in capsys.readouterr().err
