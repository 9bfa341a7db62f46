"""LaplacianShot (Ziko et al. 2020): after BD-CSPN, near queries lean to the same label."""

from dataclasses import dataclass

import numpy as np
from paddle import Tensor

from few_shot.core.learner import State
from few_shot.core.registry import register_method
from few_shot.methods._prototypes import (
    HeadOptions,
    PrototypeHead,
    entropy_slope,
    moved,
    softmax,
    squared_distances,
)
from few_shot.methods.bdcspn import rectified
from few_shot.options import option

_MOST_STEPS = 20
_SETTLED = 1e-6


@dataclass(frozen=True)
class LaplacianShotOptions(HeadOptions):
    temperature: float = option(1.0, "logits are divided by this", minimum=1e-6)
    neighbours: int = option(2, "other queries that each one listens to", minimum=1)
    smoothing: float = option(0.7, "the weight of those neighbours", minimum=0)


@register_method("laplacianshot", options=LaplacianShotOptions, title="LaplacianShot")
class LaplacianShot(PrototypeHead):
    def similarity(self, dots: Tensor, queries: Tensor | float, prototypes: Tensor) -> Tensor:
        return 2 * dots - queries - prototypes

    def refine(self, state: State, features: Tensor) -> State:
        queries = self.queries(features)
        prototypes = rectified(state, queries)
        costs = squared_distances(prototypes, queries)  # [..., K, Q]
        links = _links(queries, self.options.neighbours, self.options.smoothing)
        bias, bound = np.zeros_like(costs), np.full((*costs.shape[:-2], 1, 1), np.inf)
        votes, moving = softmax(-costs) @ links, np.ones_like(bound, bool)
        for step in range(_MOST_STEPS):
            bias = np.where(moving, votes, bias)
            p = softmax(bias - costs)
            votes, before = p @ links, bound
            bound = (p * (costs - entropy_slope(p) - votes)).sum((-2, -1), np.float64, None, True)
            moving &= (step < 2) | (abs(bound - before) > _SETTLED * abs(before))
            if not moving.any():
                break
        return moved(state, prototypes=prototypes, bias=bias.swapaxes(-1, -2).copy())


def _links(queries: np.ndarray, count: int, weight: float) -> np.ndarray:
    """[..., Q, Q]: each column has `weight` at that query's `count` nearest others."""
    gaps = squared_distances(queries, queries)
    links, size = np.zeros_like(gaps), gaps.shape[-1]
    gaps[..., range(size), range(size)] = np.inf
    for _ in range(min(count, size - 1)):
        nearest = gaps.argmin(-1)[..., None]
        np.put_along_axis(links, nearest, weight, -1)
        np.put_along_axis(gaps, nearest, np.inf, -1)
    return links.swapaxes(-1, -2)
