"""The ResNets in PyTorch."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from few_shot.backbones._residual import Convolution, ResNetForm
from few_shot.checkpoints.card import Card


def _unit(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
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


def _plain(inputs: int, outputs: int, depth: int, slope: float) -> Residual:
    shortcut = None if inputs == outputs else (outputs, 1, 1)
    return Residual(inputs, [(outputs, 3, 1)] * depth, shortcut, slope)


def _units(inputs: int, convolutions: Sequence[Convolution]) -> list[nn.Sequential]:
    widths = [inputs, *(each[0] for each in convolutions)]
    return [_unit(width, *each) for width, each in zip(widths, convolutions, strict=False)]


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


def resnet9(card: Card, widths: Sequence[int] = (32, 64, 192, 128)) -> tuple[nn.Module, int]:
    first, second, third, last = widths
    stem = [
        nn.Sequential(
            nn.Conv2d(*pair, 3, 1, 1), nn.BatchNorm2d(pair[1]), nn.ReLU(), nn.MaxPool2d(2)
        )
        for pair in pairwise([card.images.channels, first, second])
    ]
    widening = _unit(second, third, 3).append(nn.ReLU())
    network = Flattened(
        nn.Sequential(*stem),
        _plain(second, second, 2, 0),
        nn.Sequential(widening, nn.MaxPool2d(2), _plain(third, third, 2, 0)),
        nn.Sequential(_unit(third, last, 3), nn.MaxPool2d(2)),
    )
    return network, last * (card.images.size // 16) ** 2


def resnet12(card: Card) -> tuple[nn.Module, int]:
    widths = card.backbone.chosen.widths
    blocks = [
        nn.Sequential(_plain(inputs, outputs, 3, 0.1), nn.MaxPool2d(2))
        for inputs, outputs in pairwise([card.images.channels, *widths])
    ]
    return Averaged(*blocks), widths[-1]


def resnet(form: ResNetForm) -> tuple[nn.Module, int]:
    stem = [unit.append(nn.ReLU()) for unit in _units(3, form.stem)]
    stages, width = [nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1))], form.stem[-1][0]
    for blocks in form.stages:
        stages.append(nn.Sequential())
        for body, shortcut in blocks:
            stages[-1].append(Residual(width, body, shortcut, 0))
            width = body[-1][0]
    return Averaged(*stages), width
