"""What a run trains on: the episodes of each step, and the step itself."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.optimizer import Optimizer

from few_shot.callbacks.base import Callback, Logs
from few_shot.core.drawing import EpisodeDrawer
from few_shot.core.episode import Episode
from few_shot.core.learner import Learner
from few_shot.datasets.class_set import ClassSet
from few_shot.metrics import categorical_accuracy
from few_shot.train.options import TrainOptions


class TrainingEpisodes(Callback):
    """`fit`'s loader. It is a callback too, since all chance in an epoch comes from its number."""

    def __init__(self, classes: ClassSet, options: TrainOptions) -> None:
        self._classes, self._options = classes, options
        self._drawer = EpisodeDrawer(
            classes.counts, options.train_shape, names=classes.names, flag_suffix="-train"
        )
        self._drawer.require_room_for(len(self) * options.meta_batch_size)

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._rng = np.random.default_rng([self._options.seed, epoch])
        paddle.seed(int(self._rng.integers(2**31)))

    def __len__(self) -> int:
        return self._options.episodes_per_epoch

    def __iter__(self) -> Iterator[Episode]:
        shape, tasks = self._drawer.shape, self._options.meta_batch_size
        steps = self._drawer.draw(self._rng, len(self) * tasks).reshape(len(self), tasks, -1)
        for indices in steps:
            yield Episode.from_batch(self._images(indices), shape.n, shape.k, shape.q)

    def _images(self, indices: np.ndarray) -> np.ndarray:
        """One step's images [T, k*(n+q), C, H, W], from their `indices` [T, k*(n+q)]."""
        return self._classes.images(indices)


def with_labels(episode: Episode) -> tuple[Episode, Tensor]:
    """`fit`'s `prepare_batch`."""
    return episode, episode.query_labels


def episode_step(
    learner: Learner, optimiser: Optimizer, loss_fn: Any, episode: Episode, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """`fit`'s `fit_function`: one step on the learner's own loss. Returns it and logits [T,Q,K]."""
    loss, logits = learner.loss(episode)
    loss.backward()
    optimiser.step()
    optimiser.clear_grad(set_to_zero=False)
    return loss, logits


def accuracy(labels: Tensor, logits: Tensor) -> float:
    """`fit`'s metric: `categorical_accuracy`, under the name of its column in the log."""
    return categorical_accuracy(labels, logits)
