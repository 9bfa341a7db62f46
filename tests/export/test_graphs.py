import numpy as np
import pytest

from few_shot.datasets import ImageSettings
from few_shot.export import export_model
from few_shot.predict import Classifier
from tests.export.agreement import difference
from tests.predict.samples import small_model

FCE = {"fce": True, "lstm_layers": 2, "learn_scale": True, "temperature": 0.2}


@pytest.mark.parametrize(
    ("graph", "method", "options"),
    [
        ("encoder", "proto", {"views": 4, "images": ImageSettings("photo", 32, 3)}),
        ("classifier", "maml", {"k": 6}),
        ("classifier", "matching", {"distance": "dot", "temperature": 4.0}),
        ("episode", "proto", {"views": 8, "temperature": 4.0}),
        ("episode", "matching", FCE),
    ],
    ids=str,
)
def test_a_graph_agrees_with_predict(
    graph, method, options, format, out, open_graph, support, queries
):
    model = small_model(method, **options)
    model.learner.train()
    weights = model.learner.weights()
    result = export_model(Classifier(model).fit(support), out, format=format, graph=graph)
    assert model.learner.training
    np.testing.assert_equal(model.learner.weights(), weights)

    model.learner.eval()
    opened = open_graph(out)
    assert difference(opened, model, support, queries) < 1e-4
    assert opened[1] == result["card"]
    assert sorted(result["files"]) == sorted(map(str, out.parent.iterdir()))
