"""Steering training by its logs: the learning rate, and when to stop."""

import math
from collections.abc import Callable
from typing import Any

from few_shot.callbacks.base import Callback, Logs
from few_shot.callbacks.progress import announce
from few_shot.errors import FewShotError
from few_shot.metrics import as_number


class Monitor:
    """The best value so far of `logs[name]`. In mode "auto", only an accuracy should rise."""

    def __init__(self, name: str, mode: str = "auto", min_delta: float = 0.0) -> None:
        if mode not in ("auto", "min", "max"):
            raise FewShotError(f'mode must be "auto", "min" or "max", not {mode!r}.')
        self.name, self.min_delta = name, min_delta
        self._sign = 1 if mode == "max" or (mode == "auto" and "acc" in name) else -1
        self.reset()

    def reset(self) -> None:
        self.best = -self._sign * math.inf

    def improved(self, logs: Logs) -> bool:
        """Whether this epoch beats the best by more than `min_delta`. If so, it is the new best."""
        if self.name not in logs:
            raise FewShotError(
                f"Cannot monitor {self.name!r}: the logs hold only {', '.join(logs) or 'nothing'}. "
                "Choose one of those, or list the callback that logs it earlier."
            )
        value = as_number(logs[self.name])
        better = self._sign * (value - self.best) > self.min_delta
        if better:
            self.best = value
        return better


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


class EarlyStopping(Callback):
    """Ends training once `monitor` has not improved for `patience` epochs."""

    def __init__(
        self,
        monitor: str = "val_loss",
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 0.0,
    ) -> None:
        self.patience, self.verbose = patience, verbose
        self._monitor = Monitor(monitor, mode, min_delta)
        self._stalled = 0

    def on_train_begin(self, logs: Logs) -> None:
        self._monitor.reset()
        self._stalled = 0

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._stalled = 0 if self._monitor.improved(logs) else self._stalled + 1
        if self._stalled >= max(self.patience, 1):
            self.params["stop_training"] = True
            if self.verbose:
                announce(f"Stopping after epoch {epoch}: {self._monitor.name} no longer improves.")


class RequireFiniteLoss(Callback):
    """Raises on a loss of NaN or infinity, before anything is saved. `fit` always runs it."""

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._epoch = epoch

    def on_batch_end(self, batch: int, logs: Logs) -> None:
        if not math.isfinite(logs["loss"]):
            raise FewShotError(
                f"The loss is not finite ({logs['loss']}) at step {batch + 1} of epoch "
                f"{self._epoch}, so training has stopped. Lower the learning rate, or clip the "
                "gradients, and check that the inputs are finite."
            )
