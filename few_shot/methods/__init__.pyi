from ._backbone import BackboneOptions as BackboneOptions
from .baseline import BaselineOptions as BaselineOptions
from .fedsnet import FEDSNetOptions as FEDSNetOptions
from .mahalanobis import MahalanobisOptions as MahalanobisOptions
from .maml import MAMLOptions as MAMLOptions
from .matching import MatchingOptions as MatchingOptions
from .proto import ProtoOptions as ProtoOptions
