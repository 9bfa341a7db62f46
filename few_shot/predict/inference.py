"""A Learner outside training, on NumPy arrays."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np
import paddle
import paddle.nn.functional as F

from few_shot.core.learner import Learner, MetricLearner, State
from few_shot.errors import FewShotError

_PIXELS_A_BATCH = 256 * 28 * 28


def batch_size(side: int) -> int:
    """How many images of side × side go through the backbone at once."""
    return max(1, _PIXELS_A_BATCH // side**2)


@contextmanager
def evaluating(learner: Learner) -> Iterator[None]:
    """The caller may be in the middle of training `learner`, and gets its mode back."""
    modes = [(layer, layer.training) for layer in learner.sublayers(include_self=True)]
    for layer, _ in modes:
        layer.training = False
    try:
        with paddle.no_grad():
            yield
    finally:
        for layer, training in modes:
            layer.training = training


def adapt(learner: Learner, images: np.ndarray, labels: np.ndarray) -> State:
    """Learn from images [S,C,H,W] and their one-hot labels [S,K]."""
    learner.require_ways(labels.shape[1])
    with evaluating(learner):
        if not isinstance(learner, MetricLearner):
            return learner.adapt(paddle.to_tensor(images), paddle.to_tensor(labels))
        return learner.summarise(embed(learner, images), paddle.to_tensor(labels))


def embed(learner: MetricLearner, images: Iterable[np.ndarray]) -> paddle.Tensor:
    """N images [C,H,W] -> features [N,F], in batches, so that the backbone's memory is fixed."""
    rest, features = iter(images), []
    with evaluating(learner):
        for first in rest:
            batch = np.stack([first, *islice(rest, batch_size(first.shape[-1]) - 1)])
            features.append(learner.embed(paddle.to_tensor(batch)))
        return paddle.concat(features)


def classify(learner: Learner, state: State, images: np.ndarray) -> np.ndarray:
    """Images [Q,C,H,W] -> probabilities [Q,K]."""
    with evaluating(learner):
        return as_probabilities(learner.classify(state, paddle.to_tensor(images)))


def as_probabilities(logits: paddle.Tensor) -> np.ndarray:
    """[Q,K] -> [Q,K]"""
    probabilities = F.softmax(logits).numpy()
    if not np.isfinite(probabilities).all():
        raise FewShotError(
            "The model gives NaN for these images: its training or its adaptation to the examples "
            "diverged. Use another model file, or lower its learning rates."
        )
    return probabilities
