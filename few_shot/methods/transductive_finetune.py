"""Transductive fine-tuning (Dhillon et al. 2020): fit the examples, and be sure of the queries."""

from dataclasses import dataclass

import numpy as np
from paddle import Tensor

from few_shot.core.learner import State
from few_shot.core.registry import register_method
from few_shot.methods._prototypes import (
    PrototypeHead,
    TuningOptions,
    entropy_slope,
    lengths,
    softmax,
    support_slope,
    through_softmax,
    tune,
)
from few_shot.options import option

_TOUCHING = 1e-6  # Of the squared lengths. A distance has no slope at zero.


@dataclass(frozen=True)
class GentleOptions(TuningOptions):
    # Nothing keeps the classes in balance, so at TIM's rate one of them takes most queries.
    tuning_lr: float = option(3e-5, "the rate of those steps", minimum=0)


@register_method("transductive-finetune", options=GentleOptions, title="Transductive fine-tuning")
class TransductiveFinetune(PrototypeHead):
    def similarity(self, dots: Tensor, queries: Tensor | float, prototypes: Tensor) -> Tensor:
        return -(prototypes + queries - 2 * dots).clip(min=0).sqrt()

    def refine(self, state: State, features: Tensor) -> State:
        shares, sharpness = state["shares"].numpy(), 1 / self.options.temperature
        x = np.concatenate([state["support"].numpy(), self.queries(features)], -2)
        columns, shots = np.ascontiguousarray(x.swapaxes(-1, -2)), shares.shape[-1]
        squares = (lengths(x) ** 2).swapaxes(-1, -2)
        # Or being sure of the queries would give them all to the largest class.
        leads = {name: state[name] for name in state.keys() & {"leads"}}
        bias = -leads["leads"].numpy().swapaxes(-1, -2) if leads else 0

        def gradient(prototypes: np.ndarray) -> np.ndarray:
            sizes = squares + lengths(prototypes) ** 2
            gaps = sizes - 2 * prototypes @ columns
            distances = np.sqrt(np.maximum(gaps, 1e-30))
            own, others = np.split(bias - sharpness * distances, [shots], -1)
            p = softmax(others)
            slopes = support_slope(own, shares), through_softmax(p, entropy_slope(p)) / p.shape[-1]
            pull = np.concatenate(slopes, -1) * (gaps > _TOUCHING * sizes) * sharpness / distances
            return pull @ x - pull.sum(-1, keepdims=True) * prototypes

        return tune(state, gradient, self.options) | leads
