"""Comparing an exported graph with `predict`."""

import numpy as np
import paddle
import pytest

from few_shot.datasets import prepare_image
from few_shot.predict import Classifier


def in_both_formats(names, cases):
    """Each export starts a process, so a case is slow except in the formats that it ends with."""
    rows = [
        pytest.param(*values, format, marks=[] if format in quick else [pytest.mark.slow])
        for *values, quick in cases
        for format in ("onnx", "paddle")
    ]
    return pytest.mark.parametrize(f"{names} format".split(), rows, indirect=["format"], ids=str)


def difference(graph, model, support, queries):
    """The largest, over all the queries together and over one alone."""
    run, card = graph

    def prepared(paths):
        return np.stack([prepare_image(path, model.card.images) for path in paths])

    classifier, images, inputs = Classifier(model).fit(support), prepared(queries), {}
    classes = classifier.classes_.tolist()
    if card["graph"] == "encoder":
        with paddle.no_grad():
            expected = model.learner.embed(paddle.to_tensor(images)).numpy()
    else:
        expected = classifier.predict_proba(queries)
    if card["graph"] == "episode":
        files = sorted(support.glob("*/*"), key=lambda path: path.parts)
        one_hot = [[file.parent.name == name for name in classes] for file in files]
        inputs = {"support": prepared(files), "support_labels": np.array(one_hot, "float32")}
    assert card["classes"] == (classes if card["graph"] == "classifier" else None)
    assert expected.std(axis=0).max() > 0.01, "these answers could hide a broken graph"

    differences = []
    for count in (len(images), 1):
        answer, *_ = run({**inputs, "query" if inputs else "images": images[:count]})
        assert answer.shape == expected[:count].shape
        differences.append(abs(answer - expected[:count]).max())
    return np.max(differences)
