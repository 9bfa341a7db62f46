"""ResNet-9, ResNet-12 and ResNet-18 in PyTorch."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from few_shot.checkpoints.card import Card


def _unit(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int, stride: int, slope: float) -> None:
        super().__init__()
        rest = [_unit(outputs, outputs, 3) for _ in range(depth - 1)]
        self.body = nn.ModuleList([_unit(inputs, outputs, 3, stride), *rest])
        self.shortcut = nn.Identity() if inputs == outputs else _unit(inputs, outputs, 1, stride)
        self.activation = nn.LeakyReLU(slope) if slope else nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        y = self.body[0](x)
        for unit in self.body[1:]:
            y = unit(self.activation(y))
        return self.activation(y + self.shortcut(x))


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
        Residual(second, second, 2, 1, 0),
        nn.Sequential(widening, nn.MaxPool2d(2), Residual(third, third, 2, 1, 0)),
        nn.Sequential(_unit(third, last, 3), nn.MaxPool2d(2)),
    )
    return network, last * (card.images.size // 16) ** 2


def resnet12(card: Card) -> tuple[nn.Module, int]:
    widths = card.backbone.chosen.widths
    blocks = [
        nn.Sequential(Residual(inputs, outputs, 3, 1, 0.1), nn.MaxPool2d(2))
        for inputs, outputs in pairwise([card.images.channels, *widths])
    ]
    return Averaged(*blocks), widths[-1]


def resnet18(card: Card, widths: Sequence[int] = (64, 128, 256, 512)) -> tuple[nn.Module, int]:
    stem = nn.Sequential(_unit(3, widths[0], 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    stages = [
        nn.Sequential(Residual(inputs, outputs, 2, stride, 0), Residual(outputs, outputs, 2, 1, 0))
        for inputs, outputs, stride in zip([widths[0], *widths], widths, (1, 2, 2, 2), strict=False)
    ]
    return Averaged(stem, *stages), widths[-1]
