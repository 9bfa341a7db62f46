"""Saving a network's weights between epochs."""

import os
from pathlib import Path

import paddle
import safetensors.numpy

from few_shot.callbacks.base import Callback, Logs
from few_shot.callbacks.progress import announce
from few_shot.callbacks.steering import Monitor
from few_shot.errors import FewShotError
from few_shot.storage import atomic_path, write_atomically


class ModelCheckpoint(Callback):
    """Saves the state dict every `period` epochs, or only when `monitor` is at its best.

    `filepath` may hold fields such as `{epoch}` and `{val_loss:.2f}`. One that ends in
    `.safetensors` gets that format, and any other gets a file that `paddle.load` opens.
    """

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        mode: str = "auto",
        period: int = 1,
    ) -> None:
        if period < 1:
            raise FewShotError(f"period must be at least 1 epoch, not {period}.")
        self.filepath, self.verbose = os.fspath(filepath), verbose
        self.save_best_only, self.period = save_best_only, period
        self._monitor = Monitor(monitor, mode)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if epoch % self.period or (self.save_best_only and not self._monitor.improved(logs)):
            return
        path, state = self._path({**logs, "epoch": epoch}), self.model.state_dict()
        if path.suffix == ".safetensors":
            arrays = {name: tensor.numpy() for name, tensor in state.items()}
            write_atomically(path, safetensors.numpy.save(arrays))
        else:
            with atomic_path(path) as partial:
                paddle.save(state, str(partial))
        if self.verbose:
            announce(f"Epoch {epoch}: saved {path}.")

    def _path(self, fields: Logs) -> Path:
        try:
            return Path(self.filepath.format(**fields))
        except KeyError as error:
            raise FewShotError(
                f"{self.filepath} names {error}, but the logs hold only {', '.join(fields)}. "
                "Choose one of those, or list the callback that logs it earlier."
            ) from error
