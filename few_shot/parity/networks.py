"""The backbones that train from random weights, in PyTorch. Nothing here needs Paddle."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

Convolution = Sequence[int]  # its outputs, its size and its stride


def _unit(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def units(inputs: int, convolutions: Sequence[Convolution]) -> list[nn.Sequential]:
    widths = [inputs, *(each[0] for each in convolutions)]
    return [_unit(width, *each) for width, each in zip(widths, convolutions, strict=False)]


class Residual(nn.Module):
    def __init__(
        self, inputs: int, body: Sequence[Convolution], shortcut: Convolution | None, slope: float
    ) -> None:
        super().__init__()
        self.body = nn.ModuleList(units(inputs, body))
        self.shortcut = _unit(inputs, *shortcut) if shortcut else nn.Identity()
        self.activation = nn.LeakyReLU(slope) if slope else nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        y = self.body[0](x)
        for unit in self.body[1:]:
            y = unit(self.activation(y))
        return self.activation(y + self.shortcut(x))


def _plain(inputs: int, outputs: int, depth: int, slope: float) -> Residual:
    shortcut = None if inputs == outputs else (outputs, 1, 1)
    return Residual(inputs, [(outputs, 3, 1)] * depth, shortcut, slope)


class Averaged(nn.Sequential):
    """Blocks, and then the average of their last map."""

    def __init__(self, *blocks: nn.Module) -> None:
        super().__init__(*blocks, nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))

    def feature_map(self, images: Tensor) -> Tensor:
        return nn.Sequential(*list(self)[:-1])(images)


class Flattened(Averaged):
    """Blocks, and then the whole of their last map."""

    def __init__(self, *blocks: nn.Module) -> None:
        nn.Sequential.__init__(self, *blocks, nn.Flatten())


def _conv_block(inputs: int, outputs: int, grouped: bool = False) -> nn.Sequential:
    norm = nn.GroupNorm(math.gcd(outputs, 8), outputs) if grouped else nn.BatchNorm2d(outputs)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), norm, nn.ReLU(), nn.MaxPool2d(2))


def conv4(channels: int, width: int = 64, grouped: bool = False) -> nn.Module:
    return nn.Sequential(*(_conv_block(x, width, grouped) for x in (channels, *[width] * 3)))


def conv4_fine(channels: int) -> nn.Module:
    blocks = [
        nn.Sequential(_unit(inputs, 64, 3), nn.ReLU(), nn.MaxPool2d(2) if pools else nn.Identity())
        for inputs, pools in ((channels, True), (64, True), (64, False), (64, False))
    ]
    return Averaged(*blocks)


def resnet9(channels: int) -> nn.Module:
    return Flattened(
        nn.Sequential(_conv_block(channels, 32), _conv_block(32, 64)),
        _plain(64, 64, 2, 0),
        nn.Sequential(_unit(64, 192, 3).append(nn.ReLU()), nn.MaxPool2d(2), _plain(192, 192, 2, 0)),
        nn.Sequential(_unit(192, 128, 3), nn.MaxPool2d(2)),
    )


def resnet12(channels: int, widths: Sequence[int]) -> nn.Module:
    pairs = pairwise([channels, *widths])
    return Averaged(*(nn.Sequential(_plain(*pair, 3, 0.1), nn.MaxPool2d(2)) for pair in pairs))
