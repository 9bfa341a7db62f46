"""The deeper backbones' operations in stock Paddle, each in a twice differentiable form."""

import math
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor
from paddle.autograd import PyLayer

from few_shot.kernels.planes import Window
from few_shot.ops.stock import _is_recording, _normalise, tie
from few_shot.ops.types import NORM_EPSILON

batch_norm = _normalise


def convolve(x: Tensor, kernel: Tensor, window: Window, bias: Tensor | None = None) -> Tensor:
    """[N,I,H,W] and [O,I,k,k] -> [N,O,h,w]"""
    return F.conv2d(tie(x, kernel), kernel, bias, window.stride, window.padding)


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
    standard = _standardise(x.reshape([0, groups, math.prod(x.shape[1:]) // groups]), NORM_EPSILON)
    scale, shift = (vector.reshape([-1, 1, 1]) for vector in (scale, shift))
    return standard.reshape([0, *x.shape[1:]]) * scale + shift


def layer_norm(x: Tensor, scale: Tensor, shift: Tensor, epsilon: float) -> Tensor:
    """Over the last axis."""
    return _standardise(x, epsilon) * scale + shift


def softmax(x: Tensor) -> Tensor:
    """Over the last axis."""
    if not _is_differentiated(x):
        return F.softmax(x)
    weights = (x - x.detach().max(-1, keepdim=True)).exp()
    return weights * weights.sum(-1, keepdim=True) ** -1


def gelu(x: Tensor) -> Tensor:
    return _Gelu.apply(x) if _is_differentiated(x) else F.gelu(x)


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


def _standardise(x: Tensor, epsilon: float) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    return centred * ((centred * centred).mean(-1, keepdim=True) + epsilon).rsqrt()


def _is_differentiated(x: Tensor) -> bool:
    return _is_recording() and not x.stop_gradient
