"""Each backbone and method again, in stock PyTorch, sharing no arithmetic with the Paddle code."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from few_shot.checkpoints.card import Card
from few_shot.core.registry import METHODS
from few_shot.parity.twins.base import Twin, freeze
from few_shot.parity.twins.baseline import BaselineTwin
from few_shot.parity.twins.convolutional import conv4, conv4_fine, resnet, resnet9, resnet12
from few_shot.parity.twins.feat import FEATTwin
from few_shot.parity.twins.fedsnet import FEDSNetTwin
from few_shot.parity.twins.frn import FRNTwin
from few_shot.parity.twins.mahalanobis import MahalanobisTwin
from few_shot.parity.twins.maml import MAMLTwin
from few_shot.parity.twins.matching import MatchingTwin
from few_shot.parity.twins.mobilenet import mobilenet
from few_shot.parity.twins.outside import MethodTwin, backbone_twin
from few_shot.parity.twins.proto import ProtoTwin
from few_shot.parity.twins.r2d2 import R2D2Twin
from few_shot.parity.twins.relation import RelationTwin
from few_shot.parity.twins.ridge import RidgeTwin
from few_shot.parity.twins.student import StudentTwin
from few_shot.parity.twins.transformer import transformer

# Each gives the backbone, whose children are its blocks, and its number of features.
_BACKBONE_TWINS: dict[str, Callable[[Card], tuple[nn.Module, int]]] = {
    "conv4": conv4,
    "conv4-fine": conv4_fine,
    "resnet9": resnet9,
    "resnet12": resnet12,
}
_BY_FORM: dict[str, Callable[[Any], tuple[nn.Module, int]]] = {
    "TransformerForm": transformer,
    "ResNetForm": resnet,
    "MobileNetForm": mobilenet,
}

METHOD_TWINS: dict[str, Callable[[nn.Module, int, Any], Twin]] = {
    "proto": ProtoTwin,
    "matching": MatchingTwin,
    "maml": MAMLTwin,
    "baseline": BaselineTwin,
    "mahalanobis": MahalanobisTwin,
    "fedsnet": FEDSNetTwin,
    "ridge": RidgeTwin,
    "student": StudentTwin,
    "relation": RelationTwin,
    "feat": FEATTwin,
    "r2d2": R2D2Twin,
    "frn": FRNTwin,
}


def new_backbone_twin(card: Card) -> tuple[nn.Module, int]:
    if form := card.backbone.part.form:
        return _BY_FORM[type(form).__name__](form)
    return _BACKBONE_TWINS.get(card.backbone.backbone, backbone_twin)(card)


def new_twin(card: Card) -> Twin:
    """An untrained twin, in float64 as the reference runs."""
    backbone, features = new_backbone_twin(card)
    if card.backbone.freeze:
        freeze(backbone)
    make = METHOD_TWINS.get(card.method, partial(MethodTwin, METHODS[card.method]))
    twin = make(backbone, features, card.options)
    twin.network.double()
    return twin
