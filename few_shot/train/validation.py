"""Scoring each epoch on classes that are neither trained nor tested on."""

import numpy as np

from few_shot.callbacks.base import Callback, Logs
from few_shot.core.drawing import EpisodeDrawer
from few_shot.core.frozen import FrozenFeatures
from few_shot.core.scoring import score_episodes
from few_shot.datasets.class_set import ClassSet
from few_shot.train.options import TrainOptions


class Validation(Callback):
    """Logs `val_loss` and `val_accuracy`, always on the same episodes so that epochs compare."""

    def __init__(self, classes: ClassSet, options: TrainOptions) -> None:
        self._classes, self._shape = classes, options.val_shape
        drawer = EpisodeDrawer(classes.counts, self._shape, names=classes.names, flag_suffix="-val")
        # Not the run's seed, so that runs compare too.
        self._episodes = drawer.draw(np.random.default_rng(0), options.val_episodes)
        self._store = FrozenFeatures(classes)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        scores = score_episodes(
            self.model,
            self._classes,
            self._episodes,
            self._shape,
            calibrate=True,
            store=self._store,
        )
        logs["val_loss"] = float(scores.losses.mean())
        logs["val_accuracy"] = float(scores.accuracies.mean())
