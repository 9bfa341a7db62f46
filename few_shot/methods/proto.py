"""Prototypical Networks (Snell, Swersky and Zemel 2017): a class is the mean of its examples."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import paddle
from paddle import Tensor

from few_shot.core import shots
from few_shot.core.learner import State, class_means
from few_shot.core.recipes import MANY_WAYS, TUNED_COSINE
from few_shot.core.registry import register_method
from few_shot.methods._steadying import SteadyLearner, SteadyOptions, embed_views
from few_shot.ops.tensors import to_tensor
from few_shot.options import option

_FAINTEST = 1e-30


@dataclass(frozen=True)
class ProtoOptions(SteadyOptions):
    views: int = option(
        1, "outside training, also compare 4 rotations, or 8 with their mirrors", choices=(1, 4, 8)
    )
    neighbours: float = option(
        0.0,
        "outside training, the share of a logit that comes from the class's nearest examples, "
        "and not from its mean",
        minimum=0,
        maximum=1,
    )


@register_method("proto", options=ProtoOptions, title="ProtoNet")
class ProtoNet(SteadyLearner):
    recipes: ClassVar = {"reference": MANY_WAYS, "tuned": TUNED_COSINE}
    trains_on_features = True

    @property
    def embeds_plainly(self) -> bool:
        return super().embeds_plainly and self.options.views == 1

    def embed(self, images: Tensor) -> Tensor:
        """[N,C,H,W] -> [N,F], or outside training [N, views×F]."""
        if self.training or self.options.views == 1:
            return super().embed(images)
        views = [images]
        while len(views) < 4:
            views.append(views[-1].transpose([0, 1, 3, 2]).flip(2))
        if self.options.views == 8:
            views += [view.flip(3) for view in views]
        # Scaled so that a squared distance is the mean of the views' squared distances.
        return paddle.concat(embed_views(super().embed, views), axis=1) * len(views) ** -0.5

    def summarise(self, features: Tensor, labels: Tensor) -> State:
        labels = labels.astype(features.dtype)
        means = class_means(features, labels)
        state = {"prototypes": means}
        if self.options.neighbours and not self.training:
            state |= {"support": features, "shares": labels / labels.sum(-2, keepdim=True)}
        if self.training or shots.are_equal(labels):
            return state
        return state | {"handicaps": shots.handicaps(features, labels, means)}

    def score(self, state: State, features: Tensor) -> Tensor:
        logits = self.similarity(features, state["prototypes"], state.get("handicaps"))
        if "support" not in state:
            return logits
        return self._with_neighbours(
            logits, self.similarity(features, state["support"]), state["shares"]
        )

    def _with_neighbours(self, logits: Tensor, each: Tensor, shares: Tensor) -> Tensor:
        """A mean cannot follow a class that has several forms. `each` is [..., Q, S]."""
        peak = each.max(-1, keepdim=True)
        near = (paddle.matmul((each - peak).exp(), shares) + _FAINTEST).log() + peak
        return logits + (near - logits) * self.options.neighbours

    def leave_one_out(
        self, features: np.ndarray, labels: np.ndarray, names: np.ndarray | None = None
    ) -> np.ndarray | None:
        if (type(self).summarise, type(self).score) != (ProtoNet.summarise, ProtoNet.score):
            return None
        x, own, counts = features.astype(np.float64), labels > 0, labels.sum(0)
        means = labels.T @ x / counts[:, None]
        others = (labels @ (means * counts[:, None]) - x) / (labels @ counts - 1).clip(1)[:, None]
        dots = np.where(own, (x * others).sum(1, keepdims=True), x @ means.T)
        squares = np.where(own, (others**2).sum(1, keepdims=True), (means**2).sum(1))
        squares += shots.left_out_handicaps(x, labels, means)
        lengths = (x * x).sum(1, keepdims=True)
        distances = {
            "l2": lengths + squares - 2 * dots,
            "cosine": 1 - dots / np.sqrt(lengths * squares + 1e-30),
            "dot": -dots,
        }[self.options.distance]
        logits = self.as_logits(to_tensor(distances.astype(features.dtype)))
        if not self.options.neighbours:
            return logits.numpy()
        support = to_tensor(features)
        each = self.similarity(support, support).numpy()
        np.fill_diagonal(each, -np.inf)
        shares = to_tensor((labels / counts).astype(features.dtype))
        mixed = self._with_neighbours(logits, to_tensor(each), shares).numpy()
        return mixed + own * np.log(counts / (counts - 1).clip(1)) * self.options.neighbours
