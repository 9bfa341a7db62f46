"""ResNet-18 (He et al. 2016), and ResNet-12 (Oreshkin et al. 2018) in its wide form.

The features of both are the average of the last map.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from paddle import nn

from few_shot.kernels.planes import Window
from few_shot.models.layered import Chain, LayeredBackbone
from few_shot.models.layers import BatchNormWeights, Kernel
from few_shot.models.passes import HALVING, Pass


class _Unit(nn.Sequential):
    """Convolution, BatchNorm, and a ReLU that leaks by `slope`."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, slope: float) -> None:
        window = Window(size, stride, size // 2)
        super().__init__(Kernel(inputs, outputs, window), BatchNormWeights(outputs))
        self.slope = slope

    def forward(self, x: Any, run: Pass, residual: Any = None) -> Any:
        conv, norm = self.children()
        return run.convolve(x, conv, norm, self.slope, residual)


class _Residual(nn.Layer):
    def __init__(self, inputs: int, outputs: int, depth: int, stride: int, slope: float) -> None:
        super().__init__()
        rest = (_Unit(outputs, outputs, 3, 1, slope) for _ in range(depth - 1))
        self.body = nn.LayerList([_Unit(inputs, outputs, 3, stride, slope), *rest])
        self.shortcut = None if inputs == outputs else _Unit(inputs, outputs, 1, stride, slope=1)

    def forward(self, x: Any, run: Pass) -> Any:
        residual = x if self.shortcut is None else self.shortcut(x, run)
        *first, last = self.body
        for unit in first:
            x = unit(x, run)
        return last(x, run, residual)


class _MaxPool(nn.Layer):
    def __init__(self, window: Window) -> None:
        super().__init__()
        self.window = window

    def forward(self, x: Any, run: Pass) -> Any:
        return run.max_pool(x, self.window)


class ResNet12(LayeredBackbone):
    least_size = 16
    has_inference_kernels = False  # Nearly all its work suits Winograd, in the training kernels.

    def __init__(
        self, channels: int = 3, size: int = 84, widths: Sequence[int] = (64, 160, 320, 640)
    ) -> None:
        blocks = (_Residual(*pair, 3, 1, slope=0.1) for pair in pairwise([channels, *widths]))
        super().__init__(*(Chain(block, _MaxPool(HALVING)) for block in blocks))
        self.num_features, self.map_shape = widths[-1], (widths[-1], size // 16, size // 16)


class ResNet18(LayeredBackbone):
    least_size = 32

    def __init__(
        self, channels: int = 3, size: int = 224, widths: Sequence[int] = (64, 128, 256, 512)
    ) -> None:
        blocks = [Chain(_Unit(channels, widths[0], 7, 2, slope=0), _MaxPool(Window(3, 2, 1)))]
        for inputs, outputs in pairwise([widths[0], *widths]):
            first = _Residual(inputs, outputs, 2, 1 if inputs == outputs else 2, slope=0)
            blocks.append(Chain(first, _Residual(outputs, outputs, 2, 1, slope=0)))
        super().__init__(*blocks)
        side = -(-size // 32)
        self.num_features, self.map_shape = widths[-1], (widths[-1], side, side)

    @staticmethod
    def published_name(ours: str) -> str:
        """timm's name for a weight."""
        name = re.sub(r"^0\.0\.", "body.0.", ours)
        name = re.sub(r"body\.(\d)\.(\d)", lambda m: _timm_layer(int(m[1]), int(m[2])), name)
        return re.sub(r"^(\d)", r"layer\1", name).replace("shortcut", "downsample")


def _timm_layer(unit: int, layer: int) -> str:
    return f"{('conv', 'bn')[layer]}{unit + 1}"
