"""R2D2 (Bertinetto et al. 2019): ridge regression to the labels, trained through its solution."""

import math
from dataclasses import dataclass
from typing import ClassVar

import paddle
from paddle import Tensor, nn

from few_shot.core.learner import MetricLearner, State
from few_shot.core.registry import register_method
from few_shot.methods._subspaces import inverse_root, products
from few_shot.options import Options, option


@dataclass(frozen=True)
class R2D2Options(Options):
    temperature: float = option(0.1, "logits are divided by this, at first", minimum=1e-6)
    ridge: float = option(50.0, "the penalty on the weights, at first", minimum=1e-6)


@register_method("r2d2", options=R2D2Options, title="R2D2")
class R2D2(MetricLearner):
    adapts_in_graph = False
    learnt_options: ClassVar = {"temperature": "log_scale", "ridge": "log_ridge"}

    def __init__(self, encoder: nn.Layer, options: R2D2Options) -> None:
        super().__init__(encoder, options)
        self.log_scale, self.log_ridge = (
            self.new_parameter([1], nn.initializer.Constant(math.log(start)))
            for start in (1 / options.temperature, options.ridge)
        )

    def summarise(self, features: Tensor, labels: Tensor) -> State:
        """Each class counts as much as the smallest, or that one would seldom be the answer."""
        labels = labels.astype("float64")
        counts = labels.sum(-2, keepdim=True)
        roots = (labels * (counts.min(-1, keepdim=True) / counts)).sum(-1, keepdim=True).sqrt()
        rows, ridge = features.astype("float64") * roots, self.log_ridge.astype("float64").exp()
        factor = inverse_root(products(rows, rows), ridge)
        weights = paddle.matmul(factor @ (labels * roots), factor @ rows, transpose_x=True)
        return {"weights": weights.astype(features.dtype)}  # [..., K, F]

    def score(self, state: State, features: Tensor) -> Tensor:
        return products(features, state["weights"]) * self.log_scale.exp()
