"""The ways that only training takes, against stock Paddle in float64."""

import numpy as np
import paddle
import pytest

from few_shot import ops
from few_shot.checkpoints import Card, load_model, new_model
from few_shot.core.episode import Episode
from few_shot.datasets import ImageSettings
from few_shot.ops.shortcut import first_order_only
from few_shot.train.optimiser import _Clip
from tests.backbones.checkpoints import odd
from tests.backbones.conftest import small, small_checkpoints  # noqa: F401
from tests.ops import blocks


def after_a_pass(card, weights, dtype, seed):
    """The gradients, and then the weights with the running statistics."""
    learner = new_model(card, None, dtype).learner
    learner.load_weights(weights)
    images = np.random.default_rng(seed).random((2, 6, *card.images.shape)).astype(dtype)
    with first_order_only(), ops.use_kernels("auto" if dtype == "float32" else "stock"):
        learner.loss(Episode.from_tasks(images, 1, 2, 2))[0].backward()
    return [x.grad.numpy() for x in learner.parameters()], [*learner.weights().values()]


@pytest.mark.parametrize(
    ("method", "backbone", "channels", "size"),
    [("proto", "conv4", 3, 19), ("proto", "resnet9", 1, 18), ("relation", "conv4-fine", 1, 20)],
)
def test_gradients_and_statistics(small, method, backbone, channels, size):  # noqa: F811
    card = Card(method, None, backbone, ImageSettings("photo", size, channels))
    require_stock_results(card)


def test_mobilenets_kernels(tmp_path):
    """Its twelve images fall into parts of unequal sizes."""
    card, faults = load_model(odd("mobilenet small", tmp_path), "proto").card, []
    for seed in range(4):
        try:
            require_stock_results(card, seed)
        except AssertionError as fault:
            faults.append(fault)
    # In float32 a value may cross a ReLU's kink, in stock Paddle too. A mistake shows always.
    assert len(faults) <= 2, faults[0]


def require_stock_results(card, seed=0):
    random, weights = np.random.default_rng(1), new_model(card).learner.weights()
    weights |= {n: x + random.uniform(0, 0.3, x.shape) for n, x in weights.items() if x.ndim == 1}
    found, wanted = (after_a_pass(card, weights, x, seed) for x in ("float32", "float64"))
    blocks.assert_close(found[0], wanted[0], 1e-3)
    blocks.assert_close(found[1], wanted[1], 1e-5)


def test_a_broken_promise_is_an_error():
    rng = np.random.default_rng(0)
    images, weights = blocks.drawings(rng, (2, 1, 8, 8)), blocks.random_weights(rng, 1, [32] * 2)
    with first_order_only(), pytest.raises((RuntimeError, OSError), match="no second derivative"):
        blocks.curvature("kernels", images, weights, weights)


@pytest.mark.parametrize("limit", [0.5, 50.0])
def test_clipping_is_paddles(limit):
    pairs = [(x, paddle.randn(x.shape)) for x in paddle.nn.Linear(5, 3).parameters()]
    found, wanted = (clip(limit)(pairs) for clip in (_Clip, paddle.nn.ClipGradByGlobalNorm))
    for (_, ours), (_, theirs) in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), 1e-5)
