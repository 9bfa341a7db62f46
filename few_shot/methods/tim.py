"""TIM (Boudiaf et al. 2020): be sure of each query, and use all the classes.

With Tsallis's entropies it is α-TIM (Veilleux et al. 2021), which bears unequal classes better.
"""

from dataclasses import dataclass

import numpy as np
from paddle import Tensor

from few_shot.core.learner import State
from few_shot.core.registry import register_method
from few_shot.methods._prototypes import (
    PrototypeHead,
    TuningOptions,
    entropy_slope,
    softmax,
    support_slope,
    through_softmax,
    tune_by_cosine,
)
from few_shot.options import option


@dataclass(frozen=True)
class TIMOptions(TuningOptions):
    alpha: float = option(1.0, "above 1, the order of α-TIM's entropies", minimum=1, maximum=50)


@register_method("tim", options=TIMOptions, title="TIM")
class TIM(PrototypeHead):
    expects_even_queries = True

    def refine(self, state: State, features: Tensor) -> State:
        shares, alpha = state["shares"].numpy(), self.options.alpha
        x = np.concatenate([state["support"].numpy(), self.queries(features)], -2)
        weight = 0.1 if alpha == 1 else 1.0  # Of each query's own entropy, as in the two papers.

        def slope(logits: np.ndarray) -> np.ndarray:
            own, others = np.split(logits, [shares.shape[-1]], -1)
            p = softmax(others)
            overall = entropy_slope(p.mean(-1, keepdims=True), alpha)
            entropies = through_softmax(p, weight * entropy_slope(p, alpha) - overall)
            return np.concatenate([support_slope(own, shares), entropies / p.shape[-1]], -1)

        return tune_by_cosine(state, x, slope, self.options)
