"""Labels for new images, from a few examples of each class."""

from typing import TYPE_CHECKING

from few_shot.lazy import lazy_names

if TYPE_CHECKING:
    from few_shot.predict.answers import Answer
    from few_shot.predict.classifier import Classifier
    from few_shot.predict.holdout import leave_one_out
    from few_shot.predict.support import Example

__all__ = ["Answer", "Classifier", "Example", "leave_one_out"]

__getattr__ = lazy_names(
    __name__,
    {
        "Answer": ".answers",
        "Classifier": ".classifier",
        "Example": ".support",
        "leave_one_out": ".holdout",
    },
)
