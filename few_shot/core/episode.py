"""A batch of few-shot tasks."""

from typing import NamedTuple

import numpy as np
from paddle import Tensor

from few_shot.errors import FewShotError
from few_shot.ops.tensors import to_tensor


class Episode(NamedTuple):
    """T tasks, each with S labelled images and Q queries of K classes."""

    support: Tensor  # [T,S,C,H,W]
    support_labels: Tensor  # one-hot [T,S,K]
    query: Tensor  # [T,Q,C,H,W]
    query_labels: Tensor  # int64 [T,Q]
    classes: Tensor | None = None  # int64 [T,K]: in training, each way's number among its classes

    @classmethod
    def from_batch(
        cls, x: Tensor | np.ndarray, n: int, k: int, q: int, labels: np.ndarray | None = None
    ) -> "Episode":
        """From [k*(n+q),C,H,W] or [T,k*(n+q),C,H,W]: support, then queries, class by class.

        `labels`, [k*(n+q)] or [T,k*(n+q)], gives each image's number among the training classes.
        """
        return cls.from_tasks(x[None] if x.ndim == 4 else x, n, k, q, labels)

    @classmethod
    def from_tasks(
        cls, x: Tensor | np.ndarray, n: int, k: int, q: int, labels: np.ndarray | None = None
    ) -> "Episode":
        """From [T, k*(n+q), ...], whatever the shape of an item."""
        if x.ndim < 2 or x.shape[1] != k * (n + q):
            raise FewShotError(
                f"A {k}-way {n}-shot task with {q} queries a class has {k * (n + q)} items, but "
                f"the batch of tasks has the shape {list(x.shape)}. "
                "Give the sampler and the step the same n, k and q."
            )
        classes = np.tile(np.arange(k, dtype=np.int64), (x.shape[0], 1))
        one_hot = np.eye(k, dtype=np.float32)[classes.repeat(n, axis=1)]
        parts = [x[:, : k * n], one_hot, x[:, k * n :], classes.repeat(q, axis=1)]
        if labels is not None:
            parts.append(labels.reshape(x.shape[:2])[:, : k * n : n].astype(np.int64))
        return cls(*(part if isinstance(part, Tensor) else to_tensor(part) for part in parts))


class FeatureEpisode(Episode):
    """In place of images, it holds what the learner's `features_of` made of them."""
