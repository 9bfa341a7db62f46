"""Each backbone and method again, in stock PyTorch, sharing no arithmetic with the Paddle code."""

from collections.abc import Callable
from typing import Any

from torch import nn

from few_shot.checkpoints.card import Card
from few_shot.errors import FewShotError
from few_shot.parity.twins.base import Twin, freeze
from few_shot.parity.twins.baseline import BaselineTwin
from few_shot.parity.twins.conv4 import conv4, conv4_fine
from few_shot.parity.twins.dinov2 import dinov2
from few_shot.parity.twins.feat import FEATTwin
from few_shot.parity.twins.fedsnet import FEDSNetTwin
from few_shot.parity.twins.frn import FRNTwin
from few_shot.parity.twins.mahalanobis import MahalanobisTwin
from few_shot.parity.twins.maml import MAMLTwin
from few_shot.parity.twins.matching import MatchingTwin
from few_shot.parity.twins.proto import ProtoTwin
from few_shot.parity.twins.r2d2 import R2D2Twin
from few_shot.parity.twins.relation import RelationTwin
from few_shot.parity.twins.resnet import resnet9, resnet12, resnet18
from few_shot.parity.twins.ridge import RidgeTwin
from few_shot.parity.twins.siglip import siglip

# Each gives the backbone, whose children are its blocks, and its number of features.
BACKBONE_TWINS: dict[str, Callable[[Card], tuple[nn.Module, int]]] = {
    "conv4": conv4,
    "conv4-fine": conv4_fine,
    "resnet9": resnet9,
    "resnet12": resnet12,
    "resnet18": resnet18,
    "dinov2-small": dinov2,
    "photos": siglip,
}

METHOD_TWINS: dict[str, Callable[[nn.Module, int, Any], Twin]] = {
    "proto": ProtoTwin,
    "matching": MatchingTwin,
    "maml": MAMLTwin,
    "baseline": BaselineTwin,
    "mahalanobis": MahalanobisTwin,
    "fedsnet": FEDSNetTwin,
    "ridge": RidgeTwin,
    "relation": RelationTwin,
    "feat": FEATTwin,
    "r2d2": R2D2Twin,
    "frn": FRNTwin,
}


def new_twin(card: Card) -> Twin:
    """An untrained twin, in float64 as the reference runs."""
    for name, twins in (card.method, METHOD_TWINS), (card.backbone.backbone, BACKBONE_TWINS):
        if name not in twins:
            raise FewShotError(
                f"{name} has no twin in PyTorch here. Compare it with a module of your own, by "
                "`few_shot.parity.compare`."
            )
    backbone, features = BACKBONE_TWINS[card.backbone.backbone](card)
    if card.backbone.freeze:
        freeze(backbone)
    twin = METHOD_TWINS[card.method](backbone, features, card.options)
    twin.network.double()
    return twin
