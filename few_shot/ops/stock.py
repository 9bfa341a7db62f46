"""Paddle's own operations, each in a twice differentiable form: for any device, and for export."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor
from paddle.autograd import PyLayer

from few_shot.kernels.planes import Window

NORM_EPSILON = 1e-5
HALVING = Window(2, 2, 0)


class Block(NamedTuple):
    """One block's weights. Each has a leading axis T when the images have one."""

    kernel: Tensor  # [O,I,3,3]
    bias: Tensor  # [O]
    scale: Tensor  # [O]
    shift: Tensor  # [O]


class Moments(NamedTuple):
    """What a block normalises by, again with a leading T or without. No gradient reaches them."""

    mean: Tensor  # [O]
    variance: Tensor  # [O], biased


# Where the moments come from: None for the whole batch, a number for that many of its first
# images, or the moments themselves, one for each BatchNorm.
Statistics = int | Sequence[Moments] | None


def conv_blocks(
    images: Tensor, blocks: Sequence[Block], statistics: Statistics
) -> tuple[Tensor, list[Moments]]:
    """See `few_shot.ops.conv_blocks`. Tasks lie side by side, as groups of channels."""
    tasks = images.shape[0] if images.ndim == 5 else 1
    x = images.transpose([1, 0, 2, 3, 4]).flatten(1, 2) if images.ndim == 5 else images
    used = []
    for index, block in enumerate(blocks):
        kernel = block.kernel.reshape([-1, *block.kernel.shape[-3:]])
        bias, scale, shift = (vector.reshape([-1]) for vector in block[1:])
        x = _convolve(tie(x, kernel), kernel, bias, tasks)
        given = statistics[index] if isinstance(statistics, Sequence) else statistics
        x, moments = batch_norm(x, scale, shift, given)
        x = F.relu(max_pool(x, HALVING))  # The two commute, and this order has less to do.
        used.append(Moments(*(vector.reshape(block.bias.shape) for vector in moments)))
    if images.ndim == 5:
        x = x.reshape([x.shape[0], tasks, -1, *x.shape[2:]]).transpose([1, 0, 2, 3, 4])
    return x, used


def tie(x: Tensor, weight: Tensor) -> Tensor:
    """`x`, made to depend on `weight` if it depends on nothing.

    Paddle silently drops the second-order term of a convolution's weight unless the inner
    `paddle.grad` also passes through the convolution's input.
    """
    if _is_recording() and x.stop_gradient and not weight.stop_gradient:
        return x + 0 * weight.sum()
    return x


def _is_recording() -> bool:
    return paddle.in_dynamic_mode() and paddle.is_grad_enabled()


def _convolve(x: Tensor, kernel: Tensor, bias: Tensor, groups: int) -> Tensor:
    if groups > 1 and kernel.shape[1] == 1:
        # Paddle would take its depthwise kernel, which has no second derivative on a CPU.
        # A blank second channel in each group avoids that.
        planes = x.reshape([-1, 1, *x.shape[2:]])
        x = paddle.concat([planes, paddle.zeros_like(planes)], axis=1)
        x = x.reshape([-1, 2 * groups, *x.shape[2:]])
        kernel = paddle.concat([kernel, paddle.zeros_like(kernel)], axis=1)
    return F.conv2d(x, kernel, bias, padding=1, groups=groups)


def batch_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    statistics: int | Moments | None,
    epsilon: float | None = None,
) -> tuple[Tensor, Moments]:
    """[N,C,H,W], and the moments that it was normalised by."""
    epsilon = epsilon or NORM_EPSILON
    is_exact = x.dtype == paddle.float64  # Even then, Paddle's own rounds epsilon to float32.
    if isinstance(statistics, Moments):
        # Copies, since a traced batch_norm works in place and refuses a view.
        mean, variance = (paddle.assign(vector.reshape([-1])) for vector in statistics)
        variance = variance + (epsilon - float(np.float32(epsilon))) if is_exact else variance
        return F.batch_norm(x, mean, variance, scale, shift, epsilon=epsilon), statistics
    if statistics is None and not is_exact:
        # With a momentum of zero, Paddle overwrites these two with the batch's statistics.
        moments = Moments(paddle.zeros_like(scale), paddle.ones_like(scale))
        normalised = F.batch_norm(x, *moments, scale, shift, True, 0.0, epsilon)
        if paddle.get_device() != "cpu":
            # cuDNN's variance is unbiased, and that of Paddle's own GPU kernels is not. Which of
            # them runs depends on the shape.
            squares = (x.detach() - moments.mean.reshape([-1, 1, 1])).square()
            moments = moments._replace(variance=_channel_means(squares).reshape([-1]))
        return normalised, moments
    mean = _channel_means(x[:statistics])
    centred = x - mean
    variance = _channel_means(centred[:statistics].square())
    gain = scale.reshape(variance.shape) * (variance + epsilon).rsqrt()
    moments = Moments(mean.detach().reshape([-1]), variance.detach().reshape([-1]))
    return centred * gain + shift.reshape(mean.shape), moments


def _channel_means(x: Tensor) -> Tensor:
    """[N,C,H,W] -> [1,C,1,1]. Over all three axes at once, Paddle's float32 sum loses digits."""
    return x.mean(3, keepdim=True).mean(2, keepdim=True).mean(0, keepdim=True)


def convolve(
    x: Tensor, kernel: Tensor, window: Window, bias: Tensor | None = None, groups: int = 1
) -> Tensor:
    """[N,I,H,W] and [O,I/groups,k,k] -> [N,O,h,w]"""
    return F.conv2d(tie(x, kernel), kernel, bias, window.stride, window.padding, groups=groups)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[..., I] and [O,I] -> [..., O]"""
    return paddle.matmul(x, weight, transpose_y=True) + bias


def max_pool(x: Tensor, window: Window) -> Tensor:
    """[N,C,H,W] -> [N,C,h,w]"""
    if not _is_differentiated(x):
        return F.max_pool2d(x, *window)
    _, winners = F.max_pool2d(x.detach(), *window, return_mask=True)
    x, indices = (each.reshape([0, 0, -1]) for each in (x, winners))
    return paddle.take_along_axis(x, indices, 2, broadcast=False).reshape(winners.shape)


def leaky_relu(x: Tensor, slope: float) -> Tensor:
    # Not F.leaky_relu, which rounds its slope to float32 even in float64.
    return x if slope == 1 else F.relu(x) if slope == 0 else F.relu(x) * (1 - slope) + x * slope


def group_norm(x: Tensor, groups: int, scale: Tensor, shift: Tensor) -> Tensor:
    """[N,C,H,W], with `scale` and `shift` [C]."""
    standard = standardise(x.reshape([0, groups, math.prod(x.shape[1:]) // groups]), NORM_EPSILON)
    scale, shift = (vector.reshape([-1, 1, 1]) for vector in (scale, shift))
    return standard.reshape([0, *x.shape[1:]]) * scale + shift


def layer_norm(x: Tensor, scale: Tensor, shift: Tensor, epsilon: float) -> Tensor:
    """Over the last axis."""
    if not paddle.in_dynamic_mode():  # One operation in a graph, for ten.
        return F.layer_norm(x, x.shape[-1], scale, shift, epsilon)
    return standardise(x, epsilon) * scale + shift


def token_moments(x: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """Tokens [N,L,D], each standardised -> their mean and variance, [N,D]."""
    standard = standardise(x, epsilon)
    mean = standard.mean(1, keepdim=True)
    centred = standard - mean
    return mean.reshape([0, x.shape[2]]), (centred * centred).mean(1)


def softmax(x: Tensor) -> Tensor:
    """Over the last axis."""
    if not _is_differentiated(x):
        return F.softmax(x)
    weights = (x - x.detach().max(-1, keepdim=True)).exp()
    return weights * weights.sum(-1, keepdim=True) ** -1


def gelu(x: Tensor) -> Tensor:
    return _Gelu.apply(x) if _is_differentiated(x) else F.gelu(x)


def tanh_gelu(x: Tensor) -> Tensor:
    """Written out, since the exporter to ONNX ignores `F.gelu`'s `approximate`."""
    if paddle.in_dynamic_mode() and not _is_differentiated(x):
        return F.gelu(x, approximate=True)
    # In the very order that ONNX Runtime knows, and runs as one operation.
    return (x * 0.5) * (((x * (2 / math.pi) ** 0.5) * (x * 0.044715 * x + 1)).tanh() + 1)


def quick_gelu(x: Tensor) -> Tensor:
    return x * F.sigmoid(x * 1.702)


GELUS = {"gelu": gelu, "tanh_gelu": tanh_gelu, "quick_gelu": quick_gelu}


class _Gelu(PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return F.gelu(x)

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> Tensor:
        (x,) = ctx.saved_tensor()
        density = (x * x * -0.5).exp() * (2 * math.pi) ** -0.5
        return incoming * (paddle.erf(x * 0.5**0.5) * 0.5 + 0.5 + x * density)


def as_tokens(patches: Tensor, positions: Tensor) -> Tensor:
    """[N,D,h,w] -> [N,h·w,D], plus `positions` [h·w,D]."""
    count, width = positions.shape
    return patches.reshape([0, width, count]).transpose([0, 2, 1]) + positions


def rint(x: Tensor) -> Tensor:
    """Halves go to the even side, as in NumPy. The exporter to ONNX lacks `round`."""
    up = (x + 0.5).floor()
    return up - (up - x == 0.5).astype(x.dtype) * (up - 2 * (up * 0.5).floor())


def thirds(x: Tensor) -> list[Tensor]:
    return x.split(3)


def standardise(x: Tensor, epsilon: float) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    return centred * ((centred * centred).mean(-1, keepdim=True) + epsilon).rsqrt()


def _is_differentiated(x: Tensor) -> bool:
    return _is_recording() and not x.stop_gradient
