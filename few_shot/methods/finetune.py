"""Fine-tuning (Chen et al. 2019): Adam moves the prototypes to fit the examples."""

from paddle import Tensor

from few_shot.core.learner import State
from few_shot.core.registry import register_method
from few_shot.methods._prototypes import (
    PrototypeHead,
    TuningOptions,
    support_slope,
    tune_by_cosine,
)


@register_method("finetune", options=TuningOptions, title="Finetune")
class Finetune(PrototypeHead):
    def fit(self, features: Tensor, labels: Tensor) -> State:
        state = super().fit(features, labels)
        support, shares = state["support"].numpy(), state["shares"].numpy()
        return tune_by_cosine(state, support, lambda x: support_slope(x, shares), self.options)
