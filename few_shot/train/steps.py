"""One step of a run, in the forms that `fit` takes."""

from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.optimizer import Optimizer

from few_shot.core.episode import Episode
from few_shot.core.learner import Learner, MetricLearner
from few_shot.metrics import categorical_accuracy
from few_shot.ops.losses import cross_entropy


def with_labels(episode: Episode) -> tuple[Episode, Tensor]:
    """`fit`'s `prepare_batch`."""
    return episode, episode.query_labels


def episode_step(
    learner: Learner,
    optimiser: Optimizer,
    loss_fn: Any,
    episode: Episode,
    labels: Tensor,
    take_turns: bool = False,
) -> tuple[Tensor, Tensor]:
    """`fit`'s `fit_function`: one step on the learner's own loss. Returns it and logits [T,Q,K]."""
    loss, logits = loss_in_turns(learner, episode) if take_turns else learner.loss(episode)
    loss.backward()
    optimiser.step()
    optimiser.clear_grad(set_to_zero=False)
    # Detached, so that this step's activations are free before the next step makes its own.
    return loss.detach(), logits.detach()


def loss_in_turns(learner: MetricLearner, episode: Episode) -> tuple[Tensor, Tensor]:
    """As `learner.loss`, averaged over n+q episodes in which the images take turns as examples.

    They share one pass through the backbone. The logits [T,Q,K] are those of `episode` itself.
    """
    tasks, shots, ways = episode.support_labels.shape
    features = learner.embed_episode(episode)
    by_class = np.hstack(
        [part.reshape(ways, -1) for part in np.split(np.arange(features.shape[1]), [shots])]
    )
    n, turns = shots // ways, by_class.shape[1]
    rolled = np.stack([np.roll(by_class, -turn, axis=1) for turn in range(turns)])
    support, query = (
        features.index_select(paddle.to_tensor(part.ravel()), 1).reshape(
            [tasks * turns, part[0].size, -1]
        )
        for part in (rolled[..., :n], rolled[..., n:])
    )
    state = learner.summarise(support, episode.support_labels.repeat_interleave(turns, 0))
    logits = learner.score(state, query)
    loss = cross_entropy(logits, episode.query_labels.repeat_interleave(turns, 0))
    return loss, logits.detach()[::turns]


def accuracy(labels: Tensor, logits: Tensor) -> float:
    """`fit`'s metric: `categorical_accuracy`, under the name of its column in the log."""
    return categorical_accuracy(labels, logits)
