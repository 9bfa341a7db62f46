"""A t-SNE map of the features of a few classes."""

from typing import NamedTuple

import numpy as np
import paddle
from sklearn.manifold import TSNE

from few_shot.callbacks.evaluation import evaluating
from few_shot.core.learner import Learner
from few_shot.datasets.class_set import ClassSet

_IMAGES_A_CLASS = 20


class FeatureMap(NamedTuple):
    classes: np.ndarray  # [K], indices into the ClassSet
    points: np.ndarray  # [N,2]
    labels: np.ndarray  # [N], indices into `classes`


def map_features(learner: Learner, classes: ClassSet, most_classes: int) -> FeatureMap:
    """The classes are random, but the same for every model, so that maps compare."""
    chosen = np.sort(np.random.default_rng(0).permutation(len(classes))[:most_classes])
    counts = np.minimum(classes.counts[chosen], _IMAGES_A_CLASS)
    with evaluating(learner):
        features = np.concatenate(
            [
                learner.embed(paddle.to_tensor(classes.images(start + np.arange(count)))).numpy()
                for start, count in zip(classes.starts[chosen], counts, strict=True)
            ]
        )
    # With so few points the exact method is the quicker one. A PCA start fails on equal features.
    tsne = TSNE(
        perplexity=min(15, len(features) / 3),
        metric="cosine" if _distance(learner) == "cosine" else "euclidean",
        method="exact",
        init="random",
        max_iter=500,
        random_state=0,
    )
    points = tsne.fit_transform(features.reshape(len(features), -1))
    return FeatureMap(chosen, points, np.repeat(np.arange(len(chosen)), counts))


def _distance(learner: Learner) -> str | None:
    return getattr(getattr(learner, "options", None), "distance", None)
