"""Changing the learning rate between epochs. Both callbacks log the epoch's rate as `lr`."""

import math
from collections.abc import Callable
from typing import Any

from few_shot.callbacks.base import Callback, Logs
from few_shot.callbacks.monitor import Monitor
from few_shot.callbacks.progress import announce
from few_shot.errors import FewShotError


class LearningRateScheduler(Callback):
    """Before each epoch, sets the rate to `schedule(epoch, current rate)`."""

    def __init__(self, schedule: Callable[[int, float], float], verbose: int = 0) -> None:
        self.schedule, self.verbose = schedule, verbose

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        optimiser = self.params["optimiser"]
        _set_rate(optimiser, self.schedule(epoch, optimiser.get_lr()), epoch, self.verbose)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs["lr"] = self.params["optimiser"].get_lr()


class ReduceLROnPlateau(Callback):
    """Multiplies the rate by `factor` once `monitor` has not improved for `patience` epochs.

    The `cooldown` epochs after a reduction do not count, and the rate never falls below `min_lr`.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        if not 0 < factor < 1:
            raise FewShotError(f"factor must lie between 0 and 1 to lower the rate, not {factor}.")
        self.factor, self.patience, self.verbose = factor, patience, verbose
        self.cooldown, self.min_lr = cooldown, min_lr
        self._monitor = Monitor(monitor, mode, min_delta)
        self._stalled = self._cooling = 0

    def on_train_begin(self, logs: Logs) -> None:
        self._monitor.reset()
        self._stalled = self._cooling = 0

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        optimiser = self.params["optimiser"]
        rate = logs["lr"] = optimiser.get_lr()
        if self._monitor.improved(logs) or self._cooling:
            self._stalled, self._cooling = 0, max(self._cooling - 1, 0)
            return
        self._stalled += 1
        if self._stalled >= self.patience and rate > self.min_lr:
            _set_rate(optimiser, max(rate * self.factor, self.min_lr), epoch + 1, self.verbose)
            self._stalled, self._cooling = 0, self.cooldown


def _set_rate(optimiser: Any, rate: float, epoch: int, verbose: int) -> None:
    if not 0 <= rate < math.inf:
        raise FewShotError(f"The rate for epoch {epoch} is {rate}. It must be finite and >= 0.")
    optimiser.set_lr(float(rate))
    if verbose:
        announce(f"Epoch {epoch}: the learning rate is {rate:.4g}.")
