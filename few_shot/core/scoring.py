"""A learner's accuracy and loss on episodes, for validation and for tests alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from paddle import Tensor
from tqdm import tqdm

from few_shot.core.drawing import EpisodeShape
from few_shot.core.features import Features, batch_size
from few_shot.core.learner import require_logits
from few_shot.errors import FewShotError
from few_shot.ops.tensors import to_tensor
from few_shot.utils import evaluating

_FEATURES_A_BATCH = 1 << 20


@dataclass(frozen=True)
class Scores:
    """For E episodes: the first three are [E,Q], and `accuracies` and `losses` are [E]."""

    labels: np.ndarray
    predictions: np.ndarray
    query_losses: np.ndarray
    accuracies: np.ndarray
    losses: np.ndarray
    alone: "Scores | None" = None  # of a transductive method, with each query on its own


def score_episodes(
    features: Features,
    episodes: np.ndarray,
    shape: EpisodeShape,
    progress: bool = False,
    calibrate: bool = False,
    ways: np.ndarray | None = None,
    alone: bool = False,
) -> Scores:
    """Score `episodes` [E, k*(n+q)], which are indices of images as `EpisodeDrawer` gives them.

    `calibrate` first lets the learner tune its confidence on them. `ways` [E, k*q] gives the
    queries' classes, where those are not q of each in turn. With `alone`, a transductive method
    answers as in `predict`.
    """
    learner, in_turn = features.learner, np.repeat(np.arange(shape.k), shape.q)
    labels = np.broadcast_to(in_turn, (len(episodes), len(in_turn))) if ways is None else ways
    predictions, losses, done = [], [], 0
    with evaluating(learner):
        batches = _logits(features, episodes, shape, progress, alone)
        for batch in learner.calibrate(batches, in_turn) if calibrate else batches:
            logits = batch.numpy()
            require_logits(learner, logits.shape[1:], len(in_turn), shape.k)
            predictions.append(logits.argmax(-1))
            losses.append(_cross_entropy(logits, labels[done:][: len(logits)], predictions[-1]))
            done += len(logits)
    predicted, query_losses = np.concatenate(predictions), np.concatenate(losses)
    accuracies = (predicted == labels).mean(-1)
    return Scores(labels, predicted, query_losses, accuracies, query_losses.mean(-1))


def _logits(
    features: Features, episodes: np.ndarray, shape: EpisodeShape, progress: bool, alone: bool
) -> Iterator[Tensor]:
    """Batches [T,Q,K]."""
    learner: Any = features.learner
    names, ends = learner.embed_names(features.classes.names), np.cumsum(features.classes.counts)
    size, pairs = features.prepare(episodes, progress), shape.k**2 * shape.n * shape.q
    tasks = _FEATURES_A_BATCH // (shape.size * size + pairs)
    if not learner.takes_features:
        tasks = batch_size(learner, features.classes.settings.size) // shape.size
        tasks //= features.classes.settings.channels
    with tqdm(
        total=len(episodes), unit="episode", leave=False, disable=not progress or None
    ) as bar:
        for indices in np.split(episodes, range(0, len(episodes), max(tasks, 1))[1:]):
            episode = features.episode(indices, shape)
            if names is None:
                yield learner.forward_alone(episode) if alone else learner(episode)
            else:
                ways = np.searchsorted(ends, indices[:, : shape.k * shape.n : shape.n], "right")
                named = to_tensor(names[ways], episode.query.dtype)
                labels = episode.support_labels.astype(named.dtype)
                yield learner.score(
                    learner.summarise(episode.support, labels, named), episode.query
                )
            bar.update(len(indices))


def _cross_entropy(logits: np.ndarray, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Each query's loss [T,Q], from `logits` [T,Q,K], and `labels` and the argmax [T,Q]."""
    highest = np.take_along_axis(logits, predicted[..., None], -1)
    # The argmax finds any NaN, which would otherwise pass for an answer.
    if not np.isfinite(highest).all():
        raise FewShotError(
            "The model's outputs are not finite, so it cannot be scored. "
            "Its training has diverged: train with a lower --lr."
        )
    shifted = logits - highest
    right = np.take_along_axis(shifted, labels[..., None], -1)[..., 0]
    # Below this the exponential is too small to count, and slow to compute.
    odds = np.exp(np.maximum(shifted, -60))
    return np.log(np.einsum("...k->...", odds)) - right  # `sum` is slow along so short an axis.
