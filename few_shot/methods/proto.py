"""Prototypical Networks (Snell, Swersky and Zemel 2017): a class is the mean of its examples."""

from dataclasses import dataclass
from typing import ClassVar

import paddle
from paddle import Tensor

from few_shot.core.learner import DistanceLearner, DistanceOptions, State
from few_shot.core.recipes import MANY_WAYS, TUNED_COSINE
from few_shot.core.registry import register_method
from few_shot.options import option


@dataclass(frozen=True)
class ProtoOptions(DistanceOptions):
    views: int = option(
        1, "outside training, also compare 4 rotations, or 8 with their mirrors", choices=(1, 4, 8)
    )


@register_method("proto", options=ProtoOptions, title="ProtoNet")
class ProtoNet(DistanceLearner):
    recipes: ClassVar = {"reference": MANY_WAYS, "tuned": TUNED_COSINE}
    trains_on_features = classes_apart = True

    def embed(self, images: Tensor) -> Tensor:
        """[N,C,H,W] -> [N,F], or outside training [N, views×F]."""
        if self.training or self.options.views == 1:
            return self.encoder(images)
        views = [images]
        while len(views) < 4:
            views.append(views[-1].transpose([0, 1, 3, 2]).flip(2))
        if self.options.views == 8:
            views += [view.flip(3) for view in views]
        # Scaled so that a squared distance is the mean of the views' squared distances.
        return paddle.concat([self.encoder(view) for view in views], axis=1) * len(views) ** -0.5

    def summarise(self, features: Tensor, labels: Tensor) -> State:
        labels = labels.astype(features.dtype)
        shares = labels / labels.sum(-2, keepdim=True)
        return {"prototypes": paddle.matmul(shares, features, transpose_x=True)}

    def score(self, state: State, features: Tensor) -> Tensor:
        return self.similarity(features, state["prototypes"])
