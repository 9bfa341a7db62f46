"""Seeded episodes and weights to compare on. They need no data set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from few_shot.checkpoints.card import Card
from few_shot.checkpoints.model import Model, new_model
from few_shot.datasets.strokes import draw_glyph
from few_shot.images.preparing import ImageSettings, normalise


class Sample(NamedTuple):
    support: np.ndarray  # [T,S,C,H,W]
    support_labels: np.ndarray  # int64 [T,S]
    query: np.ndarray  # [T,Q,C,H,W]
    query_labels: np.ndarray  # int64 [T,Q]


def seeded_sample(images: ImageSettings, shots: Sequence[int], seed: int, tasks: int = 2) -> Sample:
    """Tasks with `shots[c]` examples of class c, and one query for each class.

    Glyphs have blank backgrounds, which test how pooling breaks ties. Each image is another
    character, whatever its label, so that even a trained model has a loss and a gradient.
    """
    rng, classes = np.random.default_rng(seed), np.arange(len(shots), dtype=np.int64)

    def draw(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shape = (tasks, len(labels), *images.shape)
        planes = [
            draw_glyph(int(character), 0).resize(shape[-2:], Image.Resampling.BILINEAR)
            for character in rng.integers(10**6, size=np.prod(shape[:3]))
        ]
        return normalise(np.array(planes).reshape(shape), images), np.tile(labels, (tasks, 1))

    return Sample(*draw(classes.repeat(shots)), *draw(classes))


def seeded_model(card: Card, seed: int = 0) -> Model:
    """An untrained model with its vectors disturbed, since zeros and ones would hide mistakes."""
    model, rng = new_model(card, seed), np.random.default_rng(seed)
    weights = model.learner.weights()
    for name, array in weights.items():
        if array.ndim == 1:
            array *= rng.uniform(0.5, 1.5, array.shape)
            if name.endswith(("bias", "running_mean")):
                array += rng.normal(0, 0.1, array.shape)
            elif name.endswith("weight"):
                array[3::4] *= -1  # A negative scale does not commute with max pooling.
            elif name.endswith("running_var"):
                array *= 0.1  # About what a fresh convolution gives, so that signals do not fade.
    model.learner.load_weights(weights)
    return model
