"""The reference's functions for MAML."""

from few_shot.methods.maml import MAML as MAML
from few_shot.reference.steps import meta_gradient_step, replace_grad

__all__ = ["meta_gradient_step", "replace_grad"]
