"""PT-MAP (Hu et al. 2021): share the queries out equally, and move the prototypes to them."""

from dataclasses import dataclass

import numpy as np
from paddle import Tensor

from few_shot.core.learner import State
from few_shot.core.registry import register_method
from few_shot.methods._prototypes import (
    HeadOptions,
    PrototypeHead,
    moved,
    squared_distances,
)
from few_shot.options import option
from few_shot.settings import MAX_STEPS

_STEP = 0.2
_MOST_BALANCINGS = 1000


@dataclass(frozen=True)
class PTMAPOptions(HeadOptions):
    rounds: int = option(10, "moves of the prototypes", minimum=0, maximum=MAX_STEPS)


@register_method("ptmap", options=PTMAPOptions, title="PT-MAP")
class PTMAP(PrototypeHead):
    expects_even_queries = True

    def transform(self, features: Tensor) -> Tensor:
        """The paper's square root is for features after a ReLU. Others keep their sign."""
        return (features.clip(min=0) + 1e-6).sqrt() - (
            ((-features).clip(min=0) + 1e-6).sqrt() if self.options.normalise else 0
        )

    def similarity(self, dots: Tensor, queries: Tensor | float, prototypes: Tensor) -> Tensor:
        return 2 * dots - queries - prototypes

    def refine(self, state: State, features: Tensor) -> State:
        queries, prototypes = self.queries(features), state["prototypes"].numpy()
        members = (state["shares"].numpy() > 0).astype(queries.dtype)
        sums, counts = members @ state["support"].numpy(), members.sum(-1, keepdims=True)
        for done in range(self.options.rounds + 1):
            logits = squared_distances(prototypes, queries) / -self.options.temperature
            shares, bias = _balanced(logits)
            if done < self.options.rounds:
                means = (sums + shares @ queries) / (counts + shares.sum(-1, keepdims=True))
                prototypes += _STEP * (means - prototypes)
        bias = bias.swapaxes(-1, -2) * self.options.temperature
        return moved(state, prototypes=prototypes, bias=bias.astype(queries.dtype, "C"))


def _balanced(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sinkhorn's assignments [..., K, Q], with equal totals; and their logarithms less `logits`."""
    (ways, count), peaks = logits.shape[-2:], logits.max(-2, keepdims=True)
    odds = np.exp((logits - peaks).clip(min=-200), dtype=np.float64).reshape(-1, ways, count)
    by_class, by_query = np.ones((len(odds), 1, ways)), np.ones((len(odds), 1, count))
    settled = 1e-6 if logits.dtype == np.float64 else 1e-3
    # Each task stops on its own, so that its answer does not depend on the batch.
    live, left, sums, before = np.arange(len(odds)), odds, odds.sum(1, keepdims=True), np.inf
    for _ in range(_MOST_BALANCINGS):
        by_query[live] = scales = 1 / sums
        by_class[live] = factors = count / ways / (scales @ left.swapaxes(1, 2))
        sums = factors @ left
        moving = abs(sums * scales - before).max((1, 2)) >= settled
        before = sums * scales
        if not moving.all():
            live, left, sums, before = (x[moving] for x in (live, left, sums, before))
        if not len(live):
            break
    scaling = (by_class.swapaxes(1, 2) * by_query).reshape(logits.shape)
    return (odds.reshape(logits.shape) * scaling).astype(logits.dtype), np.log(scaling) - peaks
