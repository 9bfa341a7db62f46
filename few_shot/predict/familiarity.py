"""How near an image is to the examples, and how near a known one should be."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from paddle import Tensor

from few_shot.checkpoints.card import FAMILIARITY_RATES
from few_shot.checkpoints.model import Model
from few_shot.checkpoints.published import published_folder
from few_shot.core import features
from few_shot.core.features import unit
from few_shot.core.learner import Learner
from few_shot.datasets.class_set import ClassSet

# Two grey levels on the widest scale of prepared images, which is ±2.6.
BLANK_RANGE = 0.04
# A familiarity of 0, as of a blank page, is always unknown, and that of an example never is.
_THRESHOLDS = 1e-6, 1 - 1e-4
_LEAST_SPREAD = 0.15  # Of the mean distance. A few scores may agree by chance.
_COSINES_A_BLOCK = 1 << 22
_LEAST_SAMPLED = 4  # images of a class, where it has as many


class Yardstick(NamedTuple):
    """What a model brings, measured on other images than the user's.

    centre: [F], the mean direction of all kinds of image, which says nothing about any of them.
    levels: the familiarity below which lie FAMILIARITY_RATES of a class that has one example.
    """

    centre: Sequence[float] = ()
    levels: Sequence[float] = ()

    @classmethod
    def of(cls, model: Model, backbone_hash: str) -> "Yardstick":
        """That of a published backbone stands beside it, since its file cannot change."""
        for entry in published_yardsticks().values() if not model.learner.wants_map else ():
            if entry["sha256"] == backbone_hash:
                return cls(entry["centre"], entry["levels"])
        return cls((), model.card.familiarity)

    def centre_for(self, size: int) -> np.ndarray:
        """[size]. A method that joins several views of an image has the centre in each."""
        views, rest = divmod(size, len(self.centre) or size + 1)
        centre = np.zeros(size) if rest else np.tile(self.centre, views) / math.sqrt(views)
        return centre.astype(np.float32)

    def directions(self, vectors: np.ndarray) -> np.ndarray:
        """[N,F] -> float32 [N,F], whose products are the similarities."""
        return directions(vectors.astype(np.float32, copy=False), self.centre_for(vectors.shape[1]))

    def threshold(self, rate: float) -> float:
        return float(np.interp(rate, FAMILIARITY_RATES, self.levels).clip(*_THRESHOLDS))


def yardsticks_file() -> Path:
    """`benchmarks/thresholds.py` writes it."""
    return published_folder() / "familiarity.json"


def published_yardsticks() -> dict[str, Any]:
    return json.loads(yardsticks_file().read_bytes())


def directions(vectors: Any, centre: Any) -> Any:
    """Of arrays or of tensors."""
    return unit(unit(vectors) - centre)


def as_vectors(learner: Learner, found: Any) -> Any:
    """The features [N, ...] of a learner that takes some, as arrays or tensors -> [N,F]."""
    if found.ndim == 2:
        return found
    size = math.prod(found.shape[1:])
    if found.ndim == 4 and learner.encoder.num_features == found.shape[1] != size:
        return found.mean((2, 3))
    return found.reshape([-1, size])


def vectors_of(learner: Learner, found: np.ndarray) -> np.ndarray:
    """What `features.extract` gave -> [N,F]."""
    if learner.takes_features:
        return as_vectors(learner, found)
    return as_vectors(learner, features.extract(learner, found, learner.embed))


def is_blank(images: np.ndarray) -> np.ndarray:
    """[N,C,H,W] -> bool [N]: of one colour."""
    return np.ptp(images, axis=(2, 3)).max(1) < BLANK_RANGE


def has_content(images: Tensor) -> Tensor:
    """The opposite of `is_blank`, as 0 or 1, for a graph."""
    return ((images.max([2, 3]) - images.min([2, 3])).max(1) >= BLANK_RANGE).astype(images.dtype)


def cosines(queries: np.ndarray, examples: np.ndarray) -> Iterator[np.ndarray]:
    """Directions [Q,F] and [S,F] -> Q rows [S], a block at a time."""
    step = max(_COSINES_A_BLOCK // len(examples), 1)
    for start in range(0, len(queries), step):
        yield from (queries[start : start + step] @ examples.T).clip(max=1)


def sample_vectors(learner: Learner, classes: ClassSet, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Vectors [N,F] and labels [N] of at most `most` images, spread evenly over the classes."""
    chosen = np.arange(len(classes))[:: math.ceil(len(classes) * _LEAST_SAMPLED / most)]
    counts = classes.counts[chosen].clip(max=most // len(chosen))
    rows = np.concatenate([*map(np.arange, counts)]) + classes.starts[chosen].repeat(counts)
    found = features.extract(learner, map(classes.images, rows))
    return vectors_of(learner, found), classes.labels[rows]


def one_example_levels(found: np.ndarray, labels: np.ndarray) -> tuple[float, ...]:
    """A Yardstick's levels, from all pairs of one class among directions [N,F]."""
    pairs = (found @ found.T)[np.triu(labels[:, None] == labels, 1)]
    return tuple(np.quantile(pairs.astype(float), FAMILIARITY_RATES).round(4).tolist())


def own_threshold(scores: np.ndarray, rate: float) -> float:
    """From each example's familiarity to the others [S].

    A new known image is as likely to take any rank among them, so it falls below the k-th lowest
    with a chance of k/(S+1). Where even the lowest is too high, the tail is taken as exponential.
    """
    scores = scores.astype(np.float64)
    spread = max(scores.std(ddof=1), _LEAST_SPREAD * (1 - scores.mean()))
    spread *= 1 + 2 / len(scores)  # The fewer they are, the less sure their spread is.
    beyond = spread * max(-math.log(rate * (len(scores) + 1)), 0)
    return float(np.clip(np.quantile(scores, rate, method="weibull") - beyond, *_THRESHOLDS))
