"""The one way from images to features, and from features to answers, on NumPy arrays.

The "features" of a learner that takes none are the images themselves.
"""

import math
from collections.abc import Callable, Iterable
from copy import copy
from itertools import islice
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor
from tqdm import tqdm

from few_shot.core.drawing import EpisodeShape
from few_shot.core.episode import Episode, FeatureEpisode
from few_shot.core.learner import Learner, State
from few_shot.datasets.class_set import ClassSet
from few_shot.errors import FewShotError
from few_shot.ops.tensors import handed_over, to_tensor
from few_shot.utils import evaluating

_PIXELS_A_BATCH = 256 * 28 * 28  # Counted in pixels, so that memory is alike for all sizes.
_MOST_BYTES_KEPT = 2 << 30


def batch_size(learner: Learner, side: int) -> int:
    """How many images of side × side go through the backbone at once."""
    return max(1, _PIXELS_A_BATCH * getattr(learner.encoder, "lightness", 1) // side**2)


def extract(
    learner: Learner, images: Iterable[np.ndarray], by: Callable[[Tensor], Tensor] | None = None
) -> np.ndarray:
    """N images [C,H,W] -> features [N, ...], in batches, so that the backbone's memory is fixed."""
    rest, batches = iter(images), []
    with evaluating(learner):
        for first in rest:
            batch = np.stack([first, *islice(rest, batch_size(learner, first.shape[-1]) - 1)])
            batches.append(_features(learner, batch, by))
    return np.concatenate(batches)


def extract_with_patches(learner: Learner, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Images [N,C,H,W] -> features [N, ...], and the backbone's patches [N,h,w,D]."""
    with evaluating(learner):
        vectors, maps = (x.numpy() for x in learner.encoder.vectors_and_maps(to_tensor(images)))
    found = maps if learner.wants_map else vectors
    found = found if learner.embeds_plainly and learner.takes_features else extract(learner, images)
    return found, np.ascontiguousarray(maps.transpose(0, 2, 3, 1))


def as_vectors(learner: Learner, found: Any) -> Any:
    """The features [N, ...] of a learner that takes some, as arrays or tensors -> [N,F]."""
    if found.ndim == 2:
        return found
    size = math.prod(found.shape[1:])
    if found.ndim == 4 and learner.encoder.num_features == found.shape[1] != size:
        return found.mean((2, 3))
    return found.reshape([-1, size])


def vectors_of(learner: Learner, found: np.ndarray) -> np.ndarray:
    """What `extract` gave -> [N,F]."""
    if learner.takes_features:
        return as_vectors(learner, found)
    return as_vectors(learner, extract(learner, found, learner.embed))


def adapt(
    learner: Learner, features: np.ndarray, labels: np.ndarray, names: np.ndarray | None = None
) -> State:
    """Learn from features [S, ...], their one-hot labels [S,K], and the learner's `embed_names`."""
    learner.require_ways(labels.shape[1])
    learn = learner.summarise if learner.takes_features else learner.adapt
    given = [features, labels] if names is None else [features, labels, names]
    with evaluating(learner):
        return learn(*(to_tensor(x.astype(features.dtype, copy=False)) for x in given))


def answers(learner: Learner, state: State, features: np.ndarray) -> np.ndarray:
    """Features [Q, ...] -> probabilities [Q,K], each query on its own."""
    answer = learner.score if learner.takes_features else learner.classify
    with evaluating(learner):
        return probabilities(answer(state, to_tensor(features)))


def joint_answers(
    learner: Learner, support: np.ndarray, labels: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """As `adapt` and `answers`, but a transductive method sees all the queries."""
    parts = support, labels, queries, np.zeros(len(queries), np.int64)
    kind = FeatureEpisode if learner.takes_features else Episode
    with evaluating(learner):
        return probabilities(learner(kind(*(to_tensor(x[None]) for x in parts)))[0])


def _features(learner: Learner, images: np.ndarray, by: Callable | None = None) -> np.ndarray:
    if not (by or learner.takes_features):
        return images
    with paddle.no_grad():
        return (by or learner.features_of)(to_tensor(images)).numpy()


def unit(x: Any) -> Any:
    """An array or a tensor [..., F], at unit length."""
    return x * ((x * x).sum(-1)[..., None] + 1e-20) ** -0.5


def probabilities(logits: Tensor) -> np.ndarray:
    shares = F.softmax(logits).numpy()
    if not np.isfinite(shares).all():
        raise FewShotError(
            "The model gives NaN for these images: its training or its adaptation to the examples "
            "diverged. Use another model file, or lower its learning rates."
        )
    return shares


class Features:
    """Of the images of a ClassSet, each computed once, in the mode that the learner is in."""

    def __init__(self, learner: Learner, classes: ClassSet, batch: int | None = None) -> None:
        self.learner, self.classes = learner, classes
        self._batch = batch or batch_size(learner, classes.settings.size)
        self._rows, self._kept = np.full(len(classes.pixels), -1), 0
        self._table = np.empty((0, *classes.settings.shape), np.float32)

    @classmethod
    def lasting(cls, learner: Learner, classes: ClassSet) -> "Features | None":
        """Features that training cannot change, if the learner has such."""
        fixed = learner.takes_features and learner.trains_on_features and learner.encoder.frozen
        # One image at a time, so that rounding cannot depend on the batch, and resuming is exact.
        return cls(learner, classes, batch=1) if fixed else None

    def lent_to(self, learner: Learner) -> "Features | None":
        """These features for another head on the same backbone, if it takes the same ones."""
        if not (self.learner.takes_features and learner.takes_features):
            return None
        probe = self.classes.images([0])
        if not np.array_equal(extract(self.learner, probe), extract(learner, probe)):
            return None
        lent = copy(self)
        lent.learner, lent._rows = learner, self._rows.copy()
        return lent

    def prepare(self, indices: np.ndarray, progress: bool = False) -> int:
        """Keep those images' features, as far as there is room. Returns the size of one."""
        wanted = np.zeros(len(self._rows), bool)
        wanted[indices] = self.learner.takes_features
        new = np.flatnonzero(wanted & (self._rows < 0))
        with tqdm(total=len(new), unit="image", leave=False, disable=not progress or None) as bar:
            for start in range(0, len(new), self._batch):
                batch = new[start : start + self._batch]
                if self._kept and self._kept + len(batch) > len(self._table):
                    break
                found = _features(self.learner, self.classes.images(batch))
                if not self._kept:
                    room = max(
                        min(len(self._rows), _MOST_BYTES_KEPT // found[0].nbytes), len(batch)
                    )
                    self._table = np.empty((room, *found.shape[1:]), found.dtype)
                self._rows[batch] = self._kept + np.arange(len(batch))
                self._table[self._rows[batch]], self._kept = found, self._kept + len(batch)
                bar.update(len(batch))
        return int(np.prod(self._table.shape[1:]))

    def episode(
        self, indices: np.ndarray, shape: EpisodeShape, labels: np.ndarray | None = None
    ) -> Episode:
        """From images' numbers [T, k*(n+q)]."""
        kind = FeatureEpisode if self.learner.takes_features else Episode
        parts = np.split(indices, [shape.k * shape.n], axis=1)
        support, query = (handed_over(self.of(part)) for part in parts)
        labelled = kind.from_tasks(indices, shape.n, shape.k, shape.q, labels)
        return labelled._replace(support=support, query=query)

    def of(self, indices: np.ndarray) -> np.ndarray:
        """[*indices.shape, ...]"""
        if not self.learner.takes_features:
            return self.classes.images(indices)
        if (self._rows[indices] < 0).any():
            self.prepare(indices)
        rows = self._rows[indices]
        found = self._table.take(rows.clip(0), 0)
        for place in np.argwhere(rows < 0) if rows.min(initial=0) < 0 else ():
            image = self.classes.images([indices[tuple(place)]])
            found[tuple(place)] = _features(self.learner, image)[0]
        return found
