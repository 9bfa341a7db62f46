"""How alike two images are to a model: the cosine of their features, about the model's centre."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from few_shot.checkpoints.card import FAMILIARITY_RATES
from few_shot.checkpoints.model import Model
from few_shot.checkpoints.packing import backbone_hash
from few_shot.checkpoints.published import published_folder
from few_shot.core.features import extract, unit, vectors_of
from few_shot.core.learner import Learner
from few_shot.datasets.class_set import ClassSet

_LEAST_SAMPLED = 4  # images of a class, where it has as many


class SimilarityScale(NamedTuple):
    """What a model brings, measured on other images than the user's.

    centre: [F], the mean direction of all kinds of image, which says nothing about any of them.
    levels: the similarity below which lie FAMILIARITY_RATES of the pairs of one class.
    background: [F], for a model of drawings: the direction in which it puts photos.
    """

    centre: Sequence[float] = ()
    levels: Sequence[float] = ()
    background: Sequence[float] = ()

    @classmethod
    def of(cls, model: Model) -> "SimilarityScale":
        """That of a published backbone stands beside it, since its file cannot change."""
        for entry in published_scales().values() if not model.learner.wants_map else ():
            if entry["sha256"] == backbone_hash(model):
                return cls(*(entry.get(name, ()) for name in cls._fields))
        return cls(model.card.centre, model.card.familiarity)

    def level(self, rate: float) -> float:
        return float(np.interp(rate, FAMILIARITY_RATES, self.levels))

    def directions(self, vectors: np.ndarray) -> np.ndarray:
        """[N,F] -> float32 [N,F], whose products are the similarities."""
        centre = for_views(self.centre, vectors.shape[1])
        return directions(vectors.astype(np.float32, copy=False), centre)


def for_views(vector: Sequence[float], size: int) -> np.ndarray:
    """[size]. A method that joins several views of an image has the vector in each."""
    views, rest = divmod(size, len(vector) or size + 1)
    return (np.zeros(size) if rest else np.tile(vector, views) / math.sqrt(views)).astype(
        np.float32
    )


def of_one_view(vector: np.ndarray, size: int) -> tuple[float, ...]:
    """The inverse of `for_views`, rounded for a file."""
    views = vector.reshape(-1, size if len(vector) % size == 0 else len(vector))
    return tuple((views.sum(0) / len(views) ** 0.5).astype(float).round(5).tolist())


def directions(vectors: Any, centre: Any) -> Any:
    """Of arrays or of tensors."""
    return unit(unit(vectors) - centre)


def scales_file() -> Path:
    """`python -m benchmarks scales` writes it."""
    return published_folder() / "familiarity.json"


def published_scales() -> dict[str, Any]:
    return json.loads(scales_file().read_bytes())


def sample_vectors(learner: Learner, classes: ClassSet, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Vectors [N,F] and labels [N] of at most `most` images, spread evenly over the classes."""
    chosen = np.arange(len(classes))[:: math.ceil(len(classes) * _LEAST_SAMPLED / most)]
    counts = classes.counts[chosen].clip(max=most // len(chosen))
    rows = np.concatenate([*map(np.arange, counts)]) + classes.starts[chosen].repeat(counts)
    return vectors_of(learner, extract(learner, map(classes.images, rows))), classes.labels[rows]


def measured_scale(sets: Sequence[tuple[np.ndarray, np.ndarray]], size: int) -> SimilarityScale:
    """From sets of vectors [N,F] and their labels [N]. `size` is that of one view's vector."""
    mean = np.mean([unit(vectors).mean(0) for vectors, _ in sets], 0)
    scale = SimilarityScale(of_one_view(mean, size))
    levels = []
    for vectors, labels in sets:
        found = scale.directions(vectors)
        pairs = (found @ found.T)[np.triu(labels[:, None] == labels, 1)]
        levels.append(np.quantile(pairs.astype(float), FAMILIARITY_RATES).round(4))
    least = np.min(levels, 0)  # So that no set loses more than a rate.
    return scale._replace(levels=tuple(least.tolist()))
