"""Conv4, and its form with a fine map, in PyTorch."""

import math

from torch import nn

from few_shot.checkpoints.card import Card
from few_shot.parity.twins.resnet import Averaged


def conv4(card: Card) -> tuple[nn.Module, int]:
    width, grouped = card.backbone.own["width"], card.backbone.own["norm"] == "group"
    blocks = [
        nn.Sequential(
            nn.Conv2d(inputs, width, 3, padding=1),
            nn.GroupNorm(math.gcd(width, 8), width) if grouped else nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        for inputs in (card.images.channels, width, width, width)
    ]
    return nn.Sequential(*blocks), width * (card.images.size // 16) ** 2


def conv4_fine(card: Card) -> tuple[nn.Module, int]:
    blocks = [
        nn.Sequential(
            nn.Sequential(nn.Conv2d(inputs, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64)),
            nn.ReLU(),
            nn.MaxPool2d(2) if depth < 2 else nn.Identity(),
        )
        for depth, inputs in enumerate((card.images.channels, 64, 64, 64))
    ]
    return Averaged(*blocks), 64
