"""Conv4 in PyTorch."""

import math

from torch import nn

from few_shot.checkpoints.card import Card


def conv4(card: Card) -> tuple[nn.Module, int]:
    width, grouped = card.backbone.width, card.backbone.norm == "group"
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
