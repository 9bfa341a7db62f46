"""The convolutional backbones in PyTorch, each with its number of features."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from few_shot.backbones._residual import Convolution, ResNetForm
from few_shot.checkpoints.card import Card


def _unit(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def _units(inputs: int, convolutions: Sequence[Convolution]) -> list[nn.Sequential]:
    widths = [inputs, *(each[0] for each in convolutions)]
    return [_unit(width, *each) for width, each in zip(widths, convolutions, strict=False)]


class _Residual(nn.Module):
    def __init__(
        self, inputs: int, body: Sequence[Convolution], shortcut: Convolution | None, slope: float
    ) -> None:
        super().__init__()
        self.body = nn.ModuleList(_units(inputs, body))
        self.shortcut = _unit(inputs, *shortcut) if shortcut else nn.Identity()
        self.activation = nn.LeakyReLU(slope) if slope else nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        y = self.body[0](x)
        for unit in self.body[1:]:
            y = unit(self.activation(y))
        return self.activation(y + self.shortcut(x))


def _plain(inputs: int, outputs: int, depth: int, slope: float) -> _Residual:
    shortcut = None if inputs == outputs else (outputs, 1, 1)
    return _Residual(inputs, [(outputs, 3, 1)] * depth, shortcut, slope)


class Averaged(nn.Sequential):
    """Blocks, and then the average of their last map."""

    def __init__(self, *blocks: nn.Module) -> None:
        super().__init__(*blocks, nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))

    def feature_map(self, images: Tensor) -> Tensor:
        return nn.Sequential(*list(self)[:-1])(images)


class _Flattened(Averaged):
    """Blocks, and then the whole of their last map."""

    def __init__(self, *blocks: nn.Module) -> None:
        nn.Sequential.__init__(self, *blocks, nn.Flatten())


def _conv_block(inputs: int, outputs: int, grouped: bool = False) -> nn.Sequential:
    norm = nn.GroupNorm(math.gcd(outputs, 8), outputs) if grouped else nn.BatchNorm2d(outputs)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), norm, nn.ReLU(), nn.MaxPool2d(2))


def conv4(card: Card) -> tuple[nn.Module, int]:
    width, grouped = card.backbone.own["width"], card.backbone.own["norm"] == "group"
    blocks = (_conv_block(x, width, grouped) for x in (card.images.channels, *[width] * 3))
    return nn.Sequential(*blocks), width * (card.images.size // 16) ** 2


def conv4_fine(card: Card) -> tuple[nn.Module, int]:
    blocks = [
        nn.Sequential(_unit(inputs, 64, 3), nn.ReLU(), nn.MaxPool2d(2) if pools else nn.Identity())
        for inputs, pools in ((card.images.channels, True), (64, True), (64, False), (64, False))
    ]
    return Averaged(*blocks), 64


def resnet9(card: Card) -> tuple[nn.Module, int]:
    network = _Flattened(
        nn.Sequential(_conv_block(card.images.channels, 32), _conv_block(32, 64)),
        _plain(64, 64, 2, 0),
        nn.Sequential(_unit(64, 192, 3).append(nn.ReLU()), nn.MaxPool2d(2), _plain(192, 192, 2, 0)),
        nn.Sequential(_unit(192, 128, 3), nn.MaxPool2d(2)),
    )
    return network, 128 * (card.images.size // 16) ** 2


def resnet12(card: Card) -> tuple[nn.Module, int]:
    widths = [card.images.channels, *card.backbone.chosen.widths]
    stages = (nn.Sequential(_plain(*pair, 3, 0.1), nn.MaxPool2d(2)) for pair in pairwise(widths))
    return Averaged(*stages), widths[-1]


def resnet(form: ResNetForm) -> tuple[nn.Module, int]:
    stem = [unit.append(nn.ReLU()) for unit in _units(3, form.stem)]
    stages, width = [nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1))], form.stem[-1][0]
    for blocks in form.stages:
        stages.append(nn.Sequential())
        for body, shortcut in blocks:
            stages[-1].append(_Residual(width, body, shortcut, 0))
            width = body[-1][0]
    return Averaged(*stages), width
