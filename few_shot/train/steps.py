"""One step of a run, in the forms that `fit` takes."""

import functools
from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.optimizer import Optimizer

from few_shot.core.episode import Episode
from few_shot.core.learner import Learner, MetricLearner
from few_shot.metrics import categorical_accuracy
from few_shot.ops.losses import cross_entropy
from few_shot.train.options import TrainOptions
from few_shot.train.ranks import Ranks
from few_shot.train.shards import backward_in_shards


def with_labels(episode: Episode) -> tuple[Episode, Tensor]:
    """`fit`'s `prepare_batch`."""
    return episode, episode.query_labels


def episode_step(
    learner: Learner,
    optimiser: Optimizer,
    loss_fn: Any,
    episode: Episode,
    labels: Tensor,
    *,
    options: TrainOptions,
    ranks: Ranks,
) -> tuple[Tensor, Tensor]:
    """`fit`'s `fit_function`: one step on the learner's own loss. Returns it and logits [T,Q,K]."""
    loss_of = functools.partial(loss_in_turns, learner) if options.take_turns else learner.loss
    if options.shards > 1:
        loss, logits = backward_in_shards(learner, loss_of, episode, options.shards, ranks)
    else:
        loss, logits = loss_of(episode)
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
    turns = features.shape[1] // ways
    support, query = (
        features.index_select(order, 1).reshape([tasks * turns, -1, features.shape[-1]])
        for order in _orders_in_turns(ways, shots // ways, turns, paddle.get_device())
    )
    state = learner.summarise(support, episode.support_labels.repeat_interleave(turns, 0))
    logits = learner.score(state, query)
    loss = cross_entropy(logits, episode.query_labels.repeat_interleave(turns, 0))
    return loss, logits.detach()[::turns]


@functools.lru_cache(maxsize=1)
def _orders_in_turns(ways: int, shots: int, turns: int, device: str) -> list[Tensor]:
    """Where every turn's examples, and its queries, lie in an episode. Kept on the `device`."""
    parts = np.split(np.arange(ways * turns), [ways * shots])
    by_class = np.hstack([part.reshape(ways, -1) for part in parts])
    rolled = np.stack([np.roll(by_class, -turn, axis=1) for turn in range(turns)])
    return [paddle.to_tensor(part.ravel()) for part in np.split(rolled, [shots], axis=-1)]


def accuracy(labels: Tensor, logits: Tensor) -> float:
    """`fit`'s metric: `categorical_accuracy`, under the name of its column in the log."""
    return categorical_accuracy(labels, logits)
