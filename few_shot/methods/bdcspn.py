"""BD-CSPN (Liu et al. 2020): each prototype takes in the queries that are nearest to it."""

import numpy as np
from paddle import Tensor

from few_shot.core.learner import State
from few_shot.core.registry import register_method
from few_shot.methods._prototypes import (
    HeadOptions,
    PrototypeHead,
    lengths,
    moved,
    unit,
)


@register_method("bdcspn", options=HeadOptions, title="BD-CSPN")
class BDCSPN(PrototypeHead):
    def refine(self, state: State, features: Tensor) -> State:
        return moved(state, prototypes=rectified(state, self.queries(features)))


def _mean(x: np.ndarray) -> np.ndarray:
    """[..., N, F] -> [..., 1, F], by a product, which is quicker than NumPy's sum."""
    return np.full((1, x.shape[-2]), 1 / x.shape[-2], x.dtype) @ x


def rectified(state: State, queries: np.ndarray) -> np.ndarray:
    """The new prototypes [..., K, F], from queries [..., Q, F]."""
    support, shares, prototypes = (state[x].numpy() for x in ("support", "shares", "prototypes"))
    shift = prototypes.mean(-2, keepdims=True) - _mean(queries)
    x = np.concatenate([support, queries], -2)
    x[..., support.shape[-2] :, :] += shift
    cosines = unit(prototypes) @ x.swapaxes(-1, -2) / lengths(x).swapaxes(-1, -2)
    asked = cosines[..., shares.shape[-1] :]
    members = np.concatenate([shares > 0, asked == asked.max(-2, keepdims=True)], -1)
    weights = np.exp(cosines) * members
    return weights / weights.sum(-1, keepdims=True) @ x
