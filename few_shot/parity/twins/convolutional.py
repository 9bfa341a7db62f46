"""The convolutional backbones that a card describes, each with its number of features."""

from torch import nn

from few_shot.backbones._residual import ResNetForm
from few_shot.checkpoints.card import Card
from few_shot.parity import networks


def conv4(card: Card) -> tuple[nn.Module, int]:
    width, grouped = card.backbone.own["width"], card.backbone.own["norm"] == "group"
    network = networks.conv4(card.images.channels, width, grouped)
    return network, width * (card.images.size // 16) ** 2


def conv4_fine(card: Card) -> tuple[nn.Module, int]:
    return networks.conv4_fine(card.images.channels), 64


def resnet9(card: Card) -> tuple[nn.Module, int]:
    return networks.resnet9(card.images.channels), 128 * (card.images.size // 16) ** 2


def resnet12(card: Card) -> tuple[nn.Module, int]:
    widths = card.backbone.chosen.widths
    return networks.resnet12(card.images.channels, widths), widths[-1]


def resnet(form: ResNetForm) -> tuple[nn.Module, int]:
    stem = [unit.append(nn.ReLU()) for unit in networks.units(3, form.stem)]
    stages, width = [nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1))], form.stem[-1][0]
    for blocks in form.stages:
        stages.append(nn.Sequential())
        for body, shortcut in blocks:
            stages[-1].append(networks.Residual(width, body, shortcut, 0))
            width = body[-1][0]
    return networks.Averaged(*stages), width
