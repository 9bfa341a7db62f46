"""Layers that start, and keep their statistics, as PyTorch's do."""

import math
from typing import Any

import paddle
from paddle import Tensor, nn

from few_shot.core.weights import uniform
from few_shot.kernels.planes import Window
from few_shot.ops import stock
from few_shot.ops.stock import NORM_EPSILON, Moments


def _uniform(fan_in: int) -> dict[str, nn.initializer.Uniform]:
    start = nn.initializer.Uniform(-(fan_in**-0.5), fan_in**-0.5)
    return {"weight_attr": start, "bias_attr": start}


def convolution(inputs: int, outputs: int) -> nn.Conv2D:
    return nn.Conv2D(inputs, outputs, 3, padding=1, **_uniform(9 * inputs))


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, **_uniform(inputs))


class Kernel(nn.Layer):
    """What a convolution without a bias stores: `weight` [O,I/groups,k,k]."""

    def __init__(self, inputs: int, outputs: int, window: Window, groups: int = 1) -> None:
        super().__init__()
        self.window, self.groups = window, groups
        shape = [outputs, inputs // groups, window.size, window.size]
        start = uniform(math.prod(shape[1:]) ** -0.5)
        self.weight = self.create_parameter(shape, start, paddle.get_default_dtype())

    def forward(self, x: Tensor, run: Any) -> Tensor:
        return stock.convolve(x, run.weight(self), self.window, groups=self.groups)


class Dense(nn.Layer):
    """What a linear layer stores, with `weight` [O,I], as it is published."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        start, dtype = uniform(inputs**-0.5), paddle.get_default_dtype()
        self.weight = self.create_parameter([outputs, inputs], start, dtype)
        self.bias = self.create_parameter([outputs], start, dtype)

    def forward(self, x: Tensor, run: Any) -> Tensor:
        return run.tokens.linear(x, *run.weights(self))


class Scale(nn.Layer):
    """A factor for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        dtype, ones = paddle.get_default_dtype(), nn.initializer.Constant(1.0)
        self.weight = self.create_parameter([channels], dtype=dtype, default_initializer=ones)

    def forward(self, x: Tensor, run: Any) -> Tensor:
        return x * run.weight(self)


class Affine(Scale):
    """A factor and a shift for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.bias = self.create_parameter([channels], dtype=self.weight.dtype, is_bias=True)


class BatchNormWeights(Affine):
    """What BatchNorm stores. Paddle's own layer keeps a biased variance, among its parameters."""

    momentum = 0.1

    def __init__(self, channels: int, epsilon: float = NORM_EPSILON) -> None:
        super().__init__(channels)
        self.epsilon = epsilon
        self.register_buffer("running_mean", paddle.zeros([channels]))
        self.register_buffer("running_var", paddle.ones([channels]))

    def forward(self, x: Tensor, run: Any) -> Tensor:
        return run.normalise(x, self)

    def running(self) -> Moments:
        return Moments(self.running_mean, self.running_var)

    def track(self, batch: Moments, count: int) -> None:
        """Move towards the moments, [C] or [T,C], of `count` values a channel."""
        factors = 1, count / max(count - 1, 1)  # The running variance is unbiased.
        for running, new, factor in zip(self.running(), batch, factors, strict=True):
            new = new.mean(0) if new.ndim == 2 else new
            running.scale_(1 - self.momentum).add_(new * (factor * self.momentum))
