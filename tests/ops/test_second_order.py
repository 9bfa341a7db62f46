"""Second derivatives against finite differences of first ones, on both paths."""

import numpy as np
import pytest

from few_shot import ops
from few_shot.checkpoints import Card, new_model
from few_shot.core.episode import Episode
from few_shot.datasets import ImageSettings
from few_shot.methods import BackboneOptions, MAMLOptions
from tests.ops import blocks

STEP = 1e-7
TOLERANCES = {"kernels": 1e-3, "stock": 1e-5}


def shifted(arrays, direction, distance):
    return [a.astype(np.float64) + distance * d for a, d in zip(arrays, direction, strict=True)]


@pytest.mark.parametrize("path", blocks.PATHS)
@pytest.mark.parametrize("shape", [(3, 1, 9, 10), (2, 3, 1, 8, 8), (2, 2, 3, 8, 9)])
@pytest.mark.parametrize("moved", [range(8), [0]], ids=["all weights", "first kernel"])
def test_curvature_of_the_blocks(path, shape, moved):
    rng = np.random.default_rng(0)
    images = rng.normal(size=shape).astype(np.float32)
    arrays = blocks.random_weights(rng, shape[-3], [32, 32], shape[:-4])
    direction = [rng.normal(size=a.shape) * (index in moved) for index, a in enumerate(arrays)]
    above, below = (
        blocks.gradient("stock", images, shifted(arrays, direction, step)) for step in (STEP, -STEP)
    )
    expected = [(high - low) / (2 * STEP) for high, low in zip(above, below, strict=True)]
    actual = blocks.curvature(path, images, arrays, direction)
    blocks.assert_close(actual, expected, TOLERANCES[path])


@pytest.mark.parametrize("path", blocks.PATHS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"inner_train_steps": 2, "inductive": True},
        {"inner_train_steps": 2, "learn_inner_lr": True, "step_losses": True},
    ],
    ids=["one step", "inductive", "learnt rates"],
)
def test_meta_gradient(path, options):
    rng = np.random.default_rng(0)
    # Four tasks of this width are enough for the weights' copies to leave the stock path too.
    images = rng.normal(size=(4, 6, 1, 16, 16)).astype(np.float32)
    episode = Episode.from_batch(images, 1, 3, 1)

    settings = MAMLOptions(3, 2, 0.1, **options), BackboneOptions(width=32), ImageSettings(size=16)
    kernels, dtype = blocks.PATHS[path]
    ours, probe = (new_model(Card("maml", *settings), 0, t).learner for t in (dtype, "float64"))
    with ops.use_kernels(kernels):
        ours.loss(episode)[0].backward()
    start = ours.weights()

    def loss_at(name, change):
        probe.load_weights(start | {name: start[name] + change})
        return probe.loss(episode)[0].item()

    gradients = {name: weight.grad.numpy() for name, weight in ours.named_parameters()}
    for name in {"encoder.0.0.weight", "encoder.2.0.weight", "inner_rates"} & set(gradients):
        size = np.linalg.norm(gradients[name])
        noise = np.random.default_rng(1).normal(size=gradients[name].shape)
        direction = gradients[name] / size + noise / np.linalg.norm(noise)
        slope = (loss_at(name, STEP * direction) - loss_at(name, -STEP * direction)) / (2 * STEP)
        assert (gradients[name] * direction).sum() == pytest.approx(slope, TOLERANCES[path]), name
