"""The layers of the ResNets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from paddle import nn

from few_shot.backbones._passes import Chain, LayeredBackbone, Pass
from few_shot.backbones._weights import BatchNormWeights, Kernel
from few_shot.errors import FewShotError
from few_shot.kernels.planes import Window

Convolution = Sequence[int]  # its outputs, its size and its stride


class Unit(nn.Sequential):
    """Convolution, BatchNorm, and a ReLU that leaks by `slope`."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, slope: float) -> None:
        window = Window(size, stride, (size - 1) // 2)
        super().__init__(Kernel(inputs, outputs, window), BatchNormWeights(outputs))
        self.slope = slope

    def forward(self, x: Any, run: Pass, residual: Any = None) -> Any:
        conv, norm = self.children()
        return run.convolve(x, conv, norm, self.slope, residual)


class Residual(nn.Layer):
    def __init__(
        self, inputs: int, body: Sequence[Convolution], shortcut: Convolution | None, slope: float
    ) -> None:
        super().__init__()
        self.body = nn.LayerList(_units(inputs, body, slope))
        self.shortcut = _units(inputs, [shortcut], slope=1)[0] if shortcut else None

    @classmethod
    def plain(cls, inputs: int, outputs: int, depth: int, slope: float) -> "Residual":
        """Of 3×3 convolutions that keep the map's size."""
        shortcut = None if inputs == outputs else (outputs, 1, 1)
        return cls(inputs, [(outputs, 3, 1)] * depth, shortcut, slope)

    def forward(self, x: Any, run: Pass) -> Any:
        residual = x if self.shortcut is None else self.shortcut(x, run=run)
        *first, last = self.body
        for unit in first:
            x = unit(x, run=run)
        return last(x, run=run, residual=residual)


def _units(inputs: int, convolutions: Sequence[Convolution], slope: float) -> list[Unit]:
    widths = [inputs, *(outputs for outputs, _, _ in convolutions)]
    return [
        Unit(before, outputs, size, stride, slope)
        for before, (outputs, size, stride) in zip(widths, convolutions, strict=False)
    ]


class MaxPool(nn.Layer):
    def __init__(self, window: Window) -> None:
        super().__init__()
        self.window = window

    def forward(self, x: Any, run: Pass) -> Any:
        return run.max_pool(x, self.window)


class ResNetForm(NamedTuple):
    """Of He et al. 2016. A stage is a list of blocks, each a body and perhaps a shortcut."""

    stem: Sequence[Convolution]
    stages: Sequence[Sequence[tuple[Sequence[Convolution], Convolution | None]]]

    def activations(self) -> float:
        return 12 * sum(len(body) for stage in self.stages for body, _ in stage) / 4

    def build(self, size: int) -> "ResNet":
        return ResNet(self, size)


class ResNet(LayeredBackbone):
    """Its features are the last map's average."""

    least_size, lightness = 32, 4

    def __init__(self, form: ResNetForm, size: int) -> None:
        stages = [Chain(*_units(3, form.stem, slope=0), MaxPool(Window(3, 2, 1)))]
        width, side = form.stem[-1][0], -(-size // 4)
        for stage in form.stages:
            stages.append(Chain())
            for body, shortcut in stage:
                if shortcut and shortcut[1] == 2 and side % 2:  # It averages windows of 2×2.
                    raise FewShotError(
                        "This ResNet needs an --image-size that is a multiple of 32."
                    )
                stages[-1].append(Residual(width, body, shortcut, slope=0))
                width, side = body[-1][0], -(-side // max(stride for *_, stride in body))
        super().__init__(*stages)
        self.num_features, self.map_shape = width, (width, side, side)
