"""A learner's accuracy and loss on episodes, for validation and for tests alike."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from tqdm import tqdm

from few_shot.callbacks.evaluation import evaluating
from few_shot.core.drawing import EpisodeShape
from few_shot.core.episode import Episode
from few_shot.core.frozen import FrozenFeatures, is_frozen
from few_shot.core.learner import Learner, MetricLearner
from few_shot.datasets.class_set import ClassSet
from few_shot.errors import FewShotError

# Batch sizes, counted in numbers and not in images, so that memory is alike for all sizes.
_PIXELS_A_BATCH = 256 * 28 * 28
_FEATURES_A_BATCH = 1 << 20

Inputs = Callable[[np.ndarray], np.ndarray]  # from images' indices to what the backbone takes


@dataclass(frozen=True)
class Scores:
    """For E episodes: `predictions` and `query_losses` [E,Q]; `accuracies` and `losses` [E]."""

    predictions: np.ndarray
    query_losses: np.ndarray
    accuracies: np.ndarray
    losses: np.ndarray


def score_episodes(
    learner: Learner,
    classes: ClassSet,
    episodes: np.ndarray,
    shape: EpisodeShape,
    progress: bool = False,
    *,
    calibrate: bool = False,
    store: FrozenFeatures | None = None,
) -> Scores:
    """Score `episodes` [E, k*(n+q)], which are indices of images as `EpisodeDrawer` gives them.

    `calibrate` first lets the learner tune its confidence on them. `store` keeps a frozen
    backbone's features of `classes` from one call to the next.
    """
    labels = np.repeat(np.arange(shape.k), shape.q)
    predictions, losses = [], []
    # A ticket cannot be turned, as ProtoNet's further views would need.
    if not is_frozen(learner) or getattr(getattr(learner, "options", None), "views", 1) > 1:
        store = None
    elif not isinstance(learner, MetricLearner):
        store = store or FrozenFeatures(classes)
    inputs: Inputs = store.tickets if store else classes.images
    with evaluating(learner), store.serving(learner) if store else nullcontext():
        batches: Iterable[Tensor] = (
            _logits_from_features(learner, classes, inputs, episodes, shape, progress)
            if isinstance(learner, MetricLearner)
            else _logits_from_images(learner, classes, inputs, episodes, shape, progress)
        )
        for batch in learner.calibrate(batches, labels) if calibrate else batches:
            logits = batch.numpy()
            predictions.append(logits.argmax(-1))
            losses.append(_cross_entropy(logits, labels, predictions[-1]))
    predicted, query_losses = np.concatenate(predictions), np.concatenate(losses)
    return Scores(predicted, query_losses, (predicted == labels).mean(-1), query_losses.mean(-1))


def _logits_from_images(
    learner: Learner,
    classes: ClassSet,
    inputs: Inputs,
    episodes: np.ndarray,
    shape: EpisodeShape,
    progress: bool,
) -> Iterator[Tensor]:
    """Batches of logits [T,Q,K], for any method."""
    tasks = _PIXELS_A_BATCH // (shape.size * classes.pixels[0].size)
    for indices in _batches(episodes, tasks, "episode", progress):
        yield learner(Episode.from_batch(inputs(indices), shape.n, shape.k, shape.q))


def _logits_from_features(
    learner: MetricLearner,
    classes: ClassSet,
    inputs: Inputs,
    episodes: np.ndarray,
    shape: EpisodeShape,
    progress: bool,
) -> Iterator[Tensor]:
    """The same logits, with each image embedded once however many episodes it is in."""
    used = np.zeros(len(classes.pixels), bool)
    used[episodes] = True
    row_of_image = np.cumsum(used) - 1
    images_a_batch = _PIXELS_A_BATCH // classes.pixels[0].size
    features = np.concatenate(
        [
            learner.embed(paddle.to_tensor(inputs(indices))).numpy()
            for indices in _batches(np.flatnonzero(used), images_a_batch, "image", progress)
        ]
    )

    shots, queries = shape.k * shape.n, shape.k * shape.q
    one_hot = np.eye(shape.k, dtype=features.dtype).repeat(shape.n, axis=0)
    tasks = _FEATURES_A_BATCH // (shape.size * features[0].size + shots * queries)
    for indices in _batches(episodes, tasks, "episode", progress):
        rows = row_of_image[indices]
        labels = paddle.to_tensor(np.tile(one_hot, (len(rows), 1, 1)))
        state = learner.summarise(paddle.to_tensor(features.take(rows[:, :shots], 0)), labels)
        yield learner.score(state, paddle.to_tensor(features.take(rows[:, shots:], 0)))


def _batches(items: np.ndarray, size: int, unit: str, progress: bool) -> Iterator[Any]:
    size = max(size, 1)
    with tqdm(total=len(items), unit=unit, leave=False, disable=None if progress else True) as bar:
        for start in range(0, len(items), size):
            batch = items[start : start + size]
            yield batch
            bar.update(len(batch))


def _cross_entropy(logits: np.ndarray, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Each query's loss [T,Q], from `logits` [T,Q,K], `labels` [Q] and the argmax [T,Q]."""
    highest = np.take_along_axis(logits, predicted[..., None], -1)
    # The argmax finds any NaN, which would otherwise pass for an answer.
    if not np.isfinite(highest).all():
        raise FewShotError(
            "The model's outputs are not finite, so it cannot be scored. "
            "Its training has diverged: train with a lower --lr."
        )
    shifted = logits - highest
    right = shifted[:, np.arange(len(labels)), labels]
    # Below this the exponential is too small to count, and slow to compute.
    return np.log(np.exp(np.maximum(shifted, -60)).sum(-1)) - right
