"""The layers of both ResNets."""

from typing import Any

from paddle import nn

from few_shot.backbones._passes import Pass
from few_shot.backbones._weights import BatchNormWeights, Kernel
from few_shot.kernels.planes import Window


class Unit(nn.Sequential):
    """Convolution, BatchNorm, and a ReLU that leaks by `slope`."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, slope: float) -> None:
        window = Window(size, stride, size // 2)
        super().__init__(Kernel(inputs, outputs, window), BatchNormWeights(outputs))
        self.slope = slope

    def forward(self, x: Any, run: Pass, residual: Any = None) -> Any:
        conv, norm = self.children()
        return run.convolve(x, conv, norm, self.slope, residual)


class Residual(nn.Layer):
    def __init__(self, inputs: int, outputs: int, depth: int, stride: int, slope: float) -> None:
        super().__init__()
        rest = (Unit(outputs, outputs, 3, 1, slope) for _ in range(depth - 1))
        self.body = nn.LayerList([Unit(inputs, outputs, 3, stride, slope), *rest])
        self.shortcut = None if inputs == outputs else Unit(inputs, outputs, 1, stride, slope=1)

    def forward(self, x: Any, run: Pass) -> Any:
        residual = x if self.shortcut is None else self.shortcut(x, run)
        *first, last = self.body
        for unit in first:
            x = unit(x, run)
        return last(x, run, residual)


class MaxPool(nn.Layer):
    def __init__(self, window: Window) -> None:
        super().__init__()
        self.window = window

    def forward(self, x: Any, run: Pass) -> Any:
        return run.max_pool(x, self.window)
