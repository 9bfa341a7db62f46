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
    values_of,
)

_LEAST_SQUARE = 1e-12  # Rounding can take a sum of squares below zero.


@register_method("bdcspn", options=HeadOptions, title="BD-CSPN")
class BDCSPN(PrototypeHead):
    def refine(self, state: State, features: Tensor) -> State:
        queries = values_of(self.transform(features))
        return moved(state, prototypes=rectified(state, queries, self.options.normalise))


def rectified(state: State, queries: np.ndarray, normalise: bool = False) -> np.ndarray:
    """The new prototypes [..., K, F], from queries [..., Q, F], perhaps scaled to unit length.

    The scaled and shifted queries are never formed, since a pass over them is most of the cost.
    """
    support, shares, prototypes = (state[x].numpy() for x in ("support", "shares", "prototypes"))
    sizes, directions = lengths(queries).swapaxes(-1, -2), unit(prototypes)
    scales = 1 / sizes if normalise else np.ones_like(sizes)
    shift = prototypes.mean(-2, keepdims=True) - scales / scales.shape[-1] @ queries
    dots = np.concatenate([shift, directions], -2) @ queries.swapaxes(-1, -2) * scales
    squares = (sizes * scales) ** 2 + 2 * dots[..., :1, :] + lengths(shift) ** 2
    cosines = dots[..., 1:, :] + directions @ shift.swapaxes(-1, -2)
    cosines /= np.sqrt(squares.clip(_LEAST_SQUARE))
    asked = np.exp(cosines.clip(-1, 1)) * (cosines == cosines.max(-2, keepdims=True))
    own = np.exp(directions @ unit(support).swapaxes(-1, -2)) * (shares > 0)
    share = asked.sum(-1, keepdims=True)
    total = own @ support + asked * scales @ queries + share * shift
    return total / (own.sum(-1, keepdims=True) + share)
