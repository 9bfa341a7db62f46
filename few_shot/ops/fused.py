"""Conv4's blocks on the CPU kernels. Between blocks, maps stay channels-last: [T,N,H,W,C]."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import paddle
from paddle import Tensor

from few_shot.kernels import first_order, normalisation
from few_shot.kernels.first_block import Patches
from few_shot.kernels.fixed_blocks import FixedBlock, run_blocks
from few_shot.ops import shortcut
from few_shot.ops.kernel_layers import Convolution, FirstBlock, NormalisePool
from few_shot.ops.stock import NORM_EPSILON, Block, Moments
from few_shot.ops.tensors import as_array, as_tensor, share


def conv_blocks(
    images: Tensor, blocks: Sequence[Block], statistics: int | Sequence[Moments] | None
) -> tuple[Tensor, list[Moments]]:
    """See `few_shot.ops.conv_blocks`."""
    with_tasks = images.ndim == 5
    if isinstance(statistics, Sequence) and not (with_tasks or paddle.is_grad_enabled()):
        fixed = [_fixed(*pair) for pair in zip(blocks, statistics, strict=True)]
        return as_tensor(run_blocks(as_array(images), fixed)), list(statistics)
    if shortcut.allowed() and not (with_tasks or isinstance(statistics, Sequence)):
        counted = statistics or images.shape[0]
        whole = partial(first_order.conv_blocks, as_array(images), counted, NORM_EPSILON)
        return shortcut.shortcut(whole, *(weight for block in blocks for weight in block))
    x, used = images if with_tasks else _one_task(images), []
    for index, block in enumerate(blocks):
        given = statistics[index] if isinstance(statistics, Sequence) else statistics
        own = block if with_tasks else Block(*map(_one_task, block))
        x, moments = (_later_block if index else _first_block)(x, own, given or x.shape[1])
        if not isinstance(given, Moments):
            given = Moments(*(as_tensor(each.reshape(block.bias.shape)) for each in moments))
        used.append(given)
    maps = x.transpose([0, 1, 4, 2, 3])
    return maps if with_tasks else maps.reshape(maps.shape[1:]), used


def _fixed(block: Block, moments: Moments) -> FixedBlock:
    kernel, bias, scale, shift, mean, variance = map(as_array, (*block, *moments))
    return FixedBlock(kernel, mean - bias, scale * (variance + NORM_EPSILON) ** -0.5, shift)


def _one_task(tensor: Tensor) -> Tensor:
    return tensor.reshape([1, *tensor.shape])


def _first_block(
    images: Tensor, block: Block, statistics: int | Moments
) -> tuple[Tensor, Sequence[np.ndarray]]:
    """Fold BatchNorm into the weights with Paddle's operations, which bring their derivatives."""
    tasks, outputs = block.bias.shape
    kernel = block.kernel.transpose([0, 3, 4, 2, 1]).reshape([tasks, -1, outputs])
    bias, scale, shift = (vector.reshape([tasks, 1, outputs]) for vector in block[1:])
    pixels = as_array(images)
    if isinstance(statistics, Moments):
        patches = Patches(pixels, np.zeros(tasks, np.float32))
        mean, variance = (vector.reshape(bias.shape) for vector in statistics)
        offset, moments = bias - mean, []
    else:
        # The blank background is most of a drawing; taking it out keeps float32 sums exact.
        patches = Patches(pixels, pixels[:, 0].reshape(tasks, -1).mean(1))
        patch_mean, covariance = patches.moments(statistics)
        # In float64, because an edge filter's variance is a small difference of large terms.
        exact = kernel.astype("float64")
        spread = paddle.matmul(share(covariance), exact)
        variance = (spread * exact).sum(1, keepdim=True).astype("float32")
        # The bias cancels. It stays in the graph to get its gradient of zero.
        offset = 0 * bias - paddle.matmul(as_tensor(patch_mean[:, None]), kernel)
        true_mean = (patch_mean + patches.centre[:, None])[..., None]
        moments = [(true_mean * as_array(exact)).sum(1) + as_array(block.bias), as_array(variance)]
    gain = scale * (variance + NORM_EPSILON) ** -0.5
    weights = paddle.concat([kernel * gain, offset * gain + shift], axis=1)
    return FirstBlock.apply(weights, patches), moments


def _later_block(
    x: Tensor, block: Block, statistics: int | Moments
) -> tuple[Tensor, Sequence[np.ndarray]]:
    y = Convolution.apply(x, block.kernel)  # Its bias joins the shift, or cancels.
    if isinstance(statistics, Moments):
        mean, variance = (as_array(vector).reshape(block.bias.shape) for vector in statistics)
        run = normalisation.NormalisedPool(mean, (variance + NORM_EPSILON) ** -0.5, counted=0)
        shift = block.shift + block.bias * block.scale * as_tensor(run.r)
    else:
        mean, variance = normalisation.moments(as_array(y), statistics)
        run = normalisation.NormalisedPool(mean, (variance + NORM_EPSILON) ** -0.5, statistics)
        mean, shift = mean + as_array(block.bias), block.shift + 0 * block.bias
    return NormalisePool.apply(y, block.scale, shift, run), (mean, variance)
