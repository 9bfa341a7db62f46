import numpy as np
import paddle
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from few_shot.core.logistic import best_temperature
from few_shot.methods import BaselineOptions
from few_shot.methods.baseline import Baseline


def head(**options):
    return Baseline(paddle.nn.Identity(), BaselineOptions(**options))


@pytest.mark.parametrize(("dtype", "limit"), [("float64", 1e-7), ("float32", 1e-5)])
@pytest.mark.parametrize(
    ("shots", "width"),
    [([1] * 5, 1600), ([5] * 20, 64), ([1, 2, 90], 384), ([3] * 60, 8), ([4, 1], 30)],
    ids=["one shot", "20 ways", "lopsided", "narrow", "two classes"],
)
def test_the_head_agrees_with_scikit_learn(shots, width, dtype, limit):
    rng, ways = np.random.default_rng(0), len(shots)
    labels = rng.permutation(np.repeat(np.arange(ways), shots))
    means = rng.normal(2, 1, (2, ways, width))
    support, query = (
        (means[:, y] + rng.normal(size=(2, len(y), width))).astype(dtype)
        for y in (labels, np.arange(ways))
    )
    one_hot = paddle.to_tensor(np.eye(ways, dtype="float32")[np.stack([labels] * 2)])
    state = head().summarise(paddle.to_tensor(support), one_hot)
    found = paddle.nn.functional.softmax(head().score(state, paddle.to_tensor(query))).numpy()
    for x, queries, ours in zip(support.astype(float), query, found, strict=True):
        # For two classes scikit-learn fits one vector in place of two, which doubles the penalty.
        model = LogisticRegression(
            C=2 if ways == 2 else 1, class_weight="balanced", solver="newton-cg", tol=1e-12
        )
        model.fit(normalize(x - x.mean(0)), labels)
        assert abs(ours - model.predict_proba(normalize(queries - x.mean(0)))).max() < limit


def test_the_temperature_divides_the_logits():
    features, labels = paddle.to_tensor(np.eye(3, 5)), paddle.eye(3)
    state = head().summarise(features, labels)
    plain, sharp = (head(temperature=t).score(state, features).numpy() for t in (1.0, 0.1))
    np.testing.assert_allclose(sharp, plain * 10, rtol=1e-6)


@pytest.mark.parametrize("temperature", [0.05, 1.0, 7.0])
def test_the_best_temperature_is_the_one_that_made_the_labels(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (400, 25, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(-1)
    assert best_temperature(logits * temperature, labels) == pytest.approx(temperature, rel=0.04)


def test_a_faultless_score_does_not_ask_for_certainty():
    temperature = best_temperature(np.tile(np.eye(2), (50, 1, 1)), np.arange(2))
    assert 1 / (1 + np.exp(-1 / temperature)) == pytest.approx(100.5 / 101, abs=1e-5)
