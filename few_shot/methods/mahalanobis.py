"""Simple CNAPS's head (Bateni et al. 2020): each class has a mean and a covariance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from few_shot.core.learner import (
    State,
    temperature_option,
)
from few_shot.core.recipes import COOLED, Occasion
from few_shot.core.registry import register_method
from few_shot.core.shots import EvenHanded
from few_shot.methods._subspaces import Classes, explained, products, whiten
from few_shot.options import Options


@dataclass(frozen=True)
class MahalanobisOptions(Options):
    temperature: float = temperature_option()


@register_method("mahalanobis", options=MahalanobisOptions, title="Mahalanobis")
class Mahalanobis(EvenHanded):
    """Q = λ·Σ_class + B, where λ = n/(n+1) for n shots and B = (1−λ)·Σ_task + I.

    Woodbury's identity gives B⁻¹ once for each number of shots, and from it each class's Q⁻¹.
    """

    @classmethod
    def training_defaults(cls, occasion: Occasion) -> dict[str, Any]:
        return {**(COOLED if occasion.photos else {}), **super().training_defaults(occasion)}

    def fit(self, features: Tensor, labels: Tensor) -> State:
        support = features.astype("float64")
        centre = support.mean(-2, keepdim=True)
        support = support - centre
        classes = Classes.of(support, labels)
        shots, (means, offsets) = classes.counts(), classes.centred()

        rows = paddle.concat([means, offsets], axis=-2)
        flat, duals, tasks, groups = rows.flatten(-3, -2), rows, [], []
        for n in np.unique(shots.numpy()).tolist():
            ridge = paddle.full([1, 1], (n + 1) * max(support.shape[-2] - 1, 1), "float64")
            tasks.append(task := whiten(support, ridge))
            groups.append(group := (shots == n).astype("float64"))
            duals = duals - paddle.matmul(products(flat, task), task).reshape(rows.shape) * group
        dual_means, dual_offsets = duals.split([1, -1], axis=-2)  # Each times its class's B⁻¹.
        spreads = whiten(offsets, (shots - 1).clip(min=1) * (shots + 1) / shots, dual_offsets)

        state = {
            "centre": centre,  # [..., 1, F]
            "tasks": paddle.stack(tasks, axis=-3),  # [..., U, S, F], for U numbers of shots
            "groups": paddle.concat(groups, axis=-1).squeeze(-2),  # one-hot [..., K, U]
            "slopes": 2 * dual_means.squeeze(-2),  # [..., K, F]
            "bias": -products(means, dual_means).flatten(-3).unsqueeze(-2),  # [..., 1, K]
            "spreads": spreads,  # [..., K, n, F]
            "origins": products(spreads, means),  # [..., K, n, 1]
        }
        return {name: tensor.astype(features.dtype) for name, tensor in state.items()}

    def judge(self, state: State, features: Tensor) -> Tensor:
        x = features - state["centre"]
        squares = (x * x).sum(-1, keepdim=True) - explained(x, state["tasks"])  # x B⁻¹ xᵀ
        own = products(x, state["slopes"]) + state["bias"]
        own = own + explained(x, state["spreads"], state["origins"])
        return (own - products(squares, state["groups"])) * (1 / self.options.temperature)
