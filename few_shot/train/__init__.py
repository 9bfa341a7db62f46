"""Training: `train` for a whole run in a folder, and `fit` for a loop of your own."""

from typing import TYPE_CHECKING

from few_shot.lazy import lazy_names

if TYPE_CHECKING:
    from few_shot.train.job import train
    from few_shot.train.loop import batch_metrics, fit, gradient_step

__all__ = ["batch_metrics", "fit", "gradient_step", "train"]

__getattr__ = lazy_names(
    __name__, {"batch_metrics": ".loop", "fit": ".loop", "gradient_step": ".loop", "train": ".job"}
)
