"""The callbacks that steer a run: its learning rate, and when it gives up.

Each depends only on the epochs' logs, so a run's history is all the state that they need.
"""

import math

from few_shot.callbacks import Callback, EarlyStopping, LearningRateScheduler, ReduceLROnPlateau
from few_shot.train.options import TrainOptions

_PLATEAU_MONITORS = {"loss-plateau": "val_loss", "accuracy-plateau": "val_accuracy"}


def steering_callbacks(options: TrainOptions) -> list[Callback]:
    stopping = [EarlyStopping("val_accuracy", options.patience)] if options.patience else []
    return [_schedule(options), *stopping]


def _schedule(options: TrainOptions) -> Callback:
    if monitor := _PLATEAU_MONITORS.get(options.schedule):
        return ReduceLROnPlateau(monitor, factor=0.5, patience=options.halve_after)
    share = {
        "constant": lambda done: 1.0,
        "step": lambda done: 0.5 ** (done // options.halve_after),
        "cosine": lambda done: (1 + math.cos(math.pi * done / options.epochs)) / 2,
    }[options.schedule]
    return LearningRateScheduler(lambda epoch, _: options.lr * share(epoch - 1))
