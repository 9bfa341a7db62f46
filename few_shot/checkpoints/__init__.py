"""From a file, a run folder or a published name to a Learner, and back."""

from typing import TYPE_CHECKING

from few_shot.checkpoints.card import Card
from few_shot.lazy import lazy_names

if TYPE_CHECKING:
    from few_shot.checkpoints.loading import load_model
    from few_shot.checkpoints.model import Model, new_model, save_model

__all__ = ["Card", "Model", "load_model", "new_model", "save_model"]
__getattr__ = lazy_names(
    __name__,
    {"load_model": ".loading", "Model": ".model", "new_model": ".model", "save_model": ".model"},
)
