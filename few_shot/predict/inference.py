"""A Learner outside training, on NumPy arrays."""

from collections.abc import Iterator
from contextlib import contextmanager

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
        # In batches, so that the backbone's memory does not grow with the support set.
        step = batch_size(images.shape[-1])
        batches = (images[start : start + step] for start in range(0, len(images), step))
        features = paddle.concat([learner.embed(paddle.to_tensor(batch)) for batch in batches])
        return learner.summarise(features, paddle.to_tensor(labels))


def classify(learner: Learner, state: State, images: np.ndarray) -> np.ndarray:
    """Images [Q,C,H,W] -> probabilities [Q,K]."""
    with evaluating(learner):
        probabilities = F.softmax(learner.classify(state, paddle.to_tensor(images))).numpy()
    if not np.isfinite(probabilities).all():
        raise FewShotError(
            "The model gives NaN for these images: its training or its adaptation to the examples "
            "diverged. Use another model file, or lower its learning rates."
        )
    return probabilities
