from .callbacks.named import register_callback as register_callback
from .core.registry import (
    register_backbone as register_backbone,
    register_method as register_method,
    register_twin as register_twin,
)
from .embed.encoder import Encoder as Encoder
from .errors import FewShotError as FewShotError
from .predict.classifier import Classifier as Classifier

__version__: str
