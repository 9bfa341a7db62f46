"""Many small tasks on the same images, answered as `Classifier` would answer them."""

from collections.abc import Iterable

import numpy as np
import paddle

from few_shot.core.learner import Learner, MetricLearner
from few_shot.predict import inference


class Pool:
    """A method that works on features passes each image through its backbone only once."""

    def __init__(self, learner: Learner, images: Iterable[np.ndarray]) -> None:
        """`images` yields float32 [C,H,W]. Their order gives them their numbers."""
        self._learner = learner
        if isinstance(learner, MetricLearner):
            self._items = inference.embed(learner, images).numpy()
        else:
            self._items = np.stack(list(images))

    def answers(self, support: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Image numbers [S], one-hot labels [S,K] and image numbers [Q] -> probabilities [Q,K]."""
        learner, examples, asked = self._learner, self._items[support], self._items[queries]
        if not isinstance(learner, MetricLearner):
            return inference.classify(learner, inference.adapt(learner, examples, labels), asked)
        with inference.evaluating(learner):
            state = learner.summarise(paddle.to_tensor(examples), paddle.to_tensor(labels))
            return inference.as_probabilities(learner.score(state, paddle.to_tensor(asked)))
