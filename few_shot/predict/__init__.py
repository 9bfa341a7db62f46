"""Labels for new images, from a few examples of each class."""

from typing import TYPE_CHECKING

from few_shot.lazy import lazy_names

if TYPE_CHECKING:
    from few_shot.predict.classifier import Classifier

__all__ = ["Classifier"]

__getattr__ = lazy_names(__name__, {"Classifier": ".classifier"})
