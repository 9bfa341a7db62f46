import numpy as np

from few_shot.datasets import ImageSettings
from few_shot.export import export_model
from few_shot.predict import Classifier
from tests.export.agreement import difference, in_both_formats
from tests.predict.samples import small_model

VIEWS = {"views": 8, "temperature": 4.0, "images": ImageSettings(size=32)}
FCE = {"fce": True, "lstm_layers": 2, "learn_scale": True, "temperature": 0.2}


@in_both_formats(
    "graph method options",
    [
        ("encoder", "proto", {"views": 4, "images": ImageSettings("photo", 32, 3)}, "paddle"),
        ("classifier", "maml", {"k": 6, "learn_inner_lr": True}, "onnx"),
        ("classifier", "matching", {"distance": "dot", "temperature": 4.0}, ""),
        ("episode", "proto", VIEWS, "onnx"),
        ("episode", "feat", {"temperature": 4.0}, ""),
        ("episode", "matching", FCE, "onnx paddle"),
    ],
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
    assert sorted([*result["files"], result["preparation"]]) == sorted(
        map(str, out.parent.iterdir())
    )
