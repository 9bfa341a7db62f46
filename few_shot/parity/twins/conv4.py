"""Conv4 in PyTorch."""

from torch import nn

from few_shot.checkpoints.card import Card


def conv4(card: Card) -> tuple[nn.Module, int]:
    width = card.backbone.width
    blocks = [
        nn.Sequential(
            nn.Conv2d(inputs, width, 3, padding=1),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        for inputs in (card.images.channels, width, width, width)
    ]
    return nn.Sequential(*blocks), width * (card.images.size // 16) ** 2
