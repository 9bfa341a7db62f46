"""Ending training before its last epoch."""

import math

from few_shot.callbacks.base import Callback, Logs
from few_shot.callbacks.monitor import Monitor
from few_shot.callbacks.progress import announce
from few_shot.errors import FewShotError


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
