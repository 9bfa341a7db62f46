"""The methods that solve something in `adapt`, which only a classifier graph can hold."""

import pytest

from few_shot import FewShotError
from few_shot.datasets import ImageSettings
from few_shot.export import export_model
from few_shot.predict import Classifier
from tests.export.agreement import difference, in_both_formats
from tests.predict.samples import small_model

HEADS = {
    "baseline": {"temperature": 0.2, "train_classes": 7},
    "mahalanobis": {"temperature": 20.0},
    "fedsnet": {"temperature": 4.0},
    "relation": {},
    "r2d2": {},
    "frn": {},
    "simpleshot": {},
    "transductive-finetune": {},
    "laplacianshot": {},
    "ptmap": {},
}


def model_of(method):
    return small_model(method, ImageSettings(size=48), **HEADS[method])


@in_both_formats(
    "method",
    [
        ("baseline", "onnx"),
        ("mahalanobis", "onnx"),
        ("fedsnet", "onnx paddle"),
        *((method, "") for method in list(HEADS)[3:]),
    ],
)
def test_a_classifier_graph_agrees_with_predict(method, format, out, open_graph, support, queries):
    model = model_of(method)
    export_model(Classifier(model).fit(support), out, format=format)
    # An example is at no distance from its own class, where rounding shows most.
    images = [*queries, *support.glob("*/0.png")]
    assert difference(open_graph(out), model, support, images) < 1e-4


@pytest.mark.parametrize("method", HEADS)
def test_an_episode_graph_is_refused(method, tmp_path):
    with pytest.raises(FewShotError, match=r"has no episode graph.*--support DIR"):
        export_model(model_of(method), tmp_path / "graph", format="paddle")
    assert not list(tmp_path.iterdir())
