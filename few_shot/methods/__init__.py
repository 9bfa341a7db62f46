"""One method a file. Its name, with dashes for underscores, is that of `--method`."""

from typing import TYPE_CHECKING

from few_shot.core.registry import BackboneOptions
from few_shot.lazy import lazy_names

if TYPE_CHECKING:
    from few_shot.methods.baseline import BaselineOptions
    from few_shot.methods.fedsnet import FEDSNetOptions
    from few_shot.methods.mahalanobis import MahalanobisOptions
    from few_shot.methods.maml import MAMLOptions
    from few_shot.methods.matching import MatchingOptions
    from few_shot.methods.proto import ProtoOptions

__all__ = [
    "BackboneOptions",
    "BaselineOptions",
    "FEDSNetOptions",
    "MAMLOptions",
    "MahalanobisOptions",
    "MatchingOptions",
    "ProtoOptions",
]

__getattr__ = lazy_names(
    __name__, {name: "." + name.removesuffix("Options").lower() for name in __all__}
)
