"""The queries that a model got most wrong."""

import math
from typing import NamedTuple

import numpy as np

from few_shot.core.drawing import EpisodeShape
from few_shot.core.scoring import Scores
from few_shot.datasets.class_set import ClassSet


class Mistake(NamedTuple):
    """Three indices of images, and the probability that the query's own class got."""

    query: int
    own_example: int
    chosen_example: int
    probability: float


def worst_mistakes(
    classes: ClassSet, episodes: np.ndarray, shape: EpisodeShape, scores: Scores, most: int
) -> list[Mistake]:
    """The highest losses first. Two classes appear together once, however they are turned."""
    wrong = scores.predictions != np.repeat(np.arange(shape.k), shape.q)
    order = np.argsort(-scores.query_losses[wrong], kind="stable")
    found: dict[frozenset[str], Mistake] = {}
    for episode, query in np.argwhere(wrong)[order]:
        images = episodes[episode]
        own = images[query // shape.q * shape.n]
        chosen = images[scores.predictions[episode, query] * shape.n]
        pair = frozenset(classes.origins[classes.labels[image]] for image in (own, chosen))
        probability = math.exp(-scores.query_losses[episode, query])
        found.setdefault(pair, Mistake(images[shape.k * shape.n + query], own, chosen, probability))
        if len(found) == most:
            break
    return list(found.values())
