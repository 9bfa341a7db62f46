"""Prototypical Networks (Snell, Swersky and Zemel 2017): a class is the mean of its examples."""

from collections.abc import Callable

import paddle
from paddle import Tensor, nn

from few_shot.core.episode import Episode
from few_shot.core.learner import DistanceLearner, State
from few_shot.core.reference_step import metric_step
from few_shot.methods import ProtoOptions

__all__ = ["compute_prototypes", "proto_net_episode"]


class ProtoNet(DistanceLearner):
    options: ProtoOptions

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


def compute_prototypes(support: Tensor, k: int, n: int) -> Tensor:
    """Features [k*n,F], class by class -> [k,F]."""
    return support.reshape([k, n, -1]).mean(1)


def proto_net_episode(
    model: nn.Layer,
    optimiser: paddle.optimizer.Optimizer,
    loss_fn: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    n_shot: int,
    k_way: int,
    q_queries: int,
    distance: str,
    train: bool,
) -> tuple[Tensor, Tensor]:
    """One episode x [k*(n+q),C,H,W] -> the loss, and the queries' probabilities [k*q,k]."""
    learner = ProtoNet(model, ProtoOptions(distance))
    episode = Episode.from_batch(x, n_shot, k_way, q_queries)
    return metric_step(learner, optimiser, loss_fn, episode, y, train)
