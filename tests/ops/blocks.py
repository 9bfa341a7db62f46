"""Random blocks and images, and Conv4's blocks as a function of arrays."""

import numpy as np
import paddle

from few_shot import ops
from few_shot.ops.stock import Block, Moments

PATHS = {"kernels": ("auto", "float32"), "stock": ("stock", "float64")}


def random_weights(rng, channels, widths, tasks=()):
    """Kernel, bias, scale and shift of each block, in one list. Some scales are negative."""
    weights = []
    for inputs, outputs in zip([channels, *widths], widths, strict=False):
        weights.append(rng.normal(0, (9 * inputs) ** -0.5, (*tasks, outputs, inputs, 3, 3)))
        weights.append(rng.normal(0, 0.3, (*tasks, outputs)))
        signs = rng.choice([1, 1, 1, -1], (*tasks, outputs))
        weights.append(signs * rng.uniform(0.5, 1.5, signs.shape))
        weights.append(rng.normal(0, 0.3, (*tasks, outputs)))
    return [weight.astype(np.float32) for weight in weights]


def drawings(rng, shape):
    """Mostly white, so that most pooling windows are ties."""
    return np.where(rng.random(shape) < 0.93, 1, rng.random(shape)).astype(np.float32)


def leaves(arrays, dtype):
    return [paddle.to_tensor(array, dtype, stop_gradient=False) for array in arrays]


def run_blocks(images, weights, statistics=None):
    dtype = weights[0].dtype
    blocks = [Block(*weights[start : start + 4]) for start in range(0, len(weights), 4)]
    if isinstance(statistics, list):
        statistics = [Moments(*(paddle.to_tensor(x, dtype) for x in pair)) for pair in statistics]
    return ops.conv_blocks(paddle.to_tensor(images, dtype), blocks, statistics)


def loss_of(images, weights, statistics=None):
    """A loss that weighs each output differently, and has curvature."""
    maps, _ = run_blocks(images, weights, statistics)
    factors = paddle.to_tensor(np.random.default_rng(0).normal(size=maps.shape), maps.dtype)
    return (maps * factors + 0.25 * maps * maps).sum()


def gradient(path, images, arrays, statistics=None):
    kernels, dtype = PATHS[path]
    weights = leaves(arrays, dtype)
    with ops.use_kernels(kernels):
        return [g.numpy() for g in paddle.grad(loss_of(images, weights, statistics), weights)]


def curvature(path, images, arrays, direction, statistics=None):
    """The loss's Hessian times `direction`."""
    kernels, dtype = PATHS[path]
    weights = leaves(arrays, dtype)
    with ops.use_kernels(kernels):
        gradients = paddle.grad(loss_of(images, weights, statistics), weights, create_graph=True)
        pairs = zip(gradients, direction, strict=True)
        sum((g * paddle.to_tensor(d, dtype)).sum() for g, d in pairs).backward()
    return [weight.grad.numpy() for weight in weights]


def assert_close(actual, expected, tolerance):
    """Each array to `tolerance` of its largest value. One that is zero in theory, such as a bias's
    gradient before BatchNorm, is held to the largest of them all."""
    overall = max(np.abs(array).max() for array in expected)
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        size = np.abs(theirs).max()
        size = size if size > 1e-6 * overall else overall
        np.testing.assert_allclose(ours, theirs, 0, tolerance * size, err_msg=f"array {index}")
