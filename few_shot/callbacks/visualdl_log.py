"""The logs of each epoch as curves in VisualDL."""

import contextlib
import os
import sys
from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from typing import Any

from few_shot.callbacks.base import Callback, Logs
from few_shot.errors import import_extra
from few_shot.storage import write_atomically

_FILE = "vdlrecords.few-shot.log"  # VisualDL finds its files by the first word.


class VisualDLLogger(Callback):
    """Writes every number in an epoch's logs to `logdir`, for `visualdl --logdir`.

    It replaces the curves that it wrote there before. To go on with them, pass the earlier epochs'
    logs, as `fit` returned them, in `history`.
    """

    _writer: Any = None

    def __init__(self, logdir: str | os.PathLike[str], history: Iterable[Logs] = ()) -> None:
        self._visualdl = import_extra("visualdl", "visualdl", "Logging to VisualDL")
        self.logdir, self._history = Path(logdir), list(history)

    def on_train_begin(self, logs: Logs) -> None:
        write_atomically(self.logdir / _FILE, b"")
        with contextlib.redirect_stdout(sys.stderr):  # It prints, and results go to stdout.
            self._writer = self._visualdl.LogWriter(str(self.logdir.resolve()), file_name=_FILE)
        for past in self._history:
            self.on_epoch_end(past["epoch"], past)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        for name, value in logs.items():
            if isinstance(value, Real) and name != "epoch":
                # VisualDL refuses a tag with a percent sign.
                self._writer.add_scalar(name.replace("%", "percent"), float(value), epoch)
        self._writer.flush()

    def on_train_end(self, logs: Logs) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
