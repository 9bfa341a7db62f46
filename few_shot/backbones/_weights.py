"""Layers that start, and keep their statistics, as PyTorch's do."""

import paddle
from paddle import nn

from few_shot.core.weights import uniform
from few_shot.kernels.planes import Window
from few_shot.ops.stock import Moments


def _uniform(fan_in: int) -> dict[str, nn.initializer.Uniform]:
    start = nn.initializer.Uniform(-(fan_in**-0.5), fan_in**-0.5)
    return {"weight_attr": start, "bias_attr": start}


def convolution(inputs: int, outputs: int) -> nn.Conv2D:
    return nn.Conv2D(inputs, outputs, 3, padding=1, **_uniform(9 * inputs))


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, **_uniform(inputs))


class Kernel(nn.Layer):
    """What a convolution without a bias stores: `weight` [O,I,k,k]."""

    def __init__(self, inputs: int, outputs: int, window: Window) -> None:
        super().__init__()
        self.window, shape = window, [outputs, inputs, window.size, window.size]
        start = _uniform(inputs * window.size**2)["weight_attr"]
        self.weight = self.create_parameter(shape, start, paddle.get_default_dtype())


class Dense(nn.Layer):
    """What a linear layer stores, with `weight` [O,I], as it is published."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        start, dtype = uniform(inputs**-0.5), paddle.get_default_dtype()
        self.weight = self.create_parameter([outputs, inputs], start, dtype)
        self.bias = self.create_parameter([outputs], start, dtype)


class Scale(nn.Layer):
    """A factor for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        dtype, ones = paddle.get_default_dtype(), nn.initializer.Constant(1.0)
        self.weight = self.create_parameter([channels], dtype=dtype, default_initializer=ones)


class Affine(Scale):
    """A factor and a shift for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.bias = self.create_parameter([channels], dtype=self.weight.dtype, is_bias=True)


class BatchNormWeights(Affine):
    """What BatchNorm stores. Paddle's own layer keeps a biased variance, among its parameters."""

    momentum = 0.1

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.register_buffer("running_mean", paddle.zeros([channels]))
        self.register_buffer("running_var", paddle.ones([channels]))

    def running(self) -> Moments:
        return Moments(self.running_mean, self.running_var)

    def track(self, batch: Moments, count: int) -> None:
        """Move towards the moments, [C] or [T,C], of `count` values a channel."""
        factors = 1, count / max(count - 1, 1)  # The running variance is unbiased.
        for running, new, factor in zip(self.running(), batch, factors, strict=True):
            new = new.mean(0) if new.ndim == 2 else new
            running.scale_(1 - self.momentum).add_(new * (factor * self.momentum))
