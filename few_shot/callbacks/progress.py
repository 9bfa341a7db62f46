"""Showing progress on standard error."""

import sys
import time
from numbers import Real

from tqdm import tqdm

from few_shot.callbacks.base import Callback, Logs


def announce(message: str) -> None:
    """Print a line that a callback's `verbose` asked for, without breaking the bar."""
    tqdm.write(message, file=sys.stderr)


class ProgressBarLogger(Callback):
    """A line for each epoch and, on a terminal, one bar over all steps. `fit` runs it last."""

    _bar: tqdm | None = None

    def on_train_begin(self, logs: Logs) -> None:
        self._steps = self.params.get("num_batches") or 0
        self._epochs = self.params.get("epochs", 0)
        self._verbose = self.params.get("verbose", True)

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        if self._bar is None:
            self._first_epoch, self._train_began = epoch, time.monotonic()
            self._bar = tqdm(
                total=self._epochs * self._steps or None,
                initial=(epoch - 1) * self._steps,
                unit="step",
                leave=False,
                dynamic_ncols=True,
                smoothing=0.02,  # Slow enough that the time left includes validation.
                disable=None if self._verbose else True,  # None: unless on a terminal.
            )
        self._bar.set_description(f"Epoch {epoch}/{self._epochs}", refresh=False)

    def on_batch_end(self, batch: int, logs: Logs) -> None:
        if self._bar is not None and not self._bar.disable:
            self._bar.set_postfix_str(_figures(logs), refresh=False)
            self._bar.update()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self._verbose:
            spent = time.monotonic() - self._train_began
            left = spent / (epoch - self._first_epoch + 1) * max(self._epochs - epoch, 0)
            times = f"{tqdm.format_interval(spent)} spent, {tqdm.format_interval(left)} left"
            announce(f"Epoch {epoch}/{self._epochs}: {_figures(logs)} [{times}]")

    def on_train_end(self, logs: Logs) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def _figures(logs: Logs) -> str:
    return ", ".join(
        f"{name} {value:.4g}"
        for name, value in logs.items()
        if isinstance(value, Real) and name not in ("batch", "size")
    )
