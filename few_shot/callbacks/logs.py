"""Writing each epoch's figures to a file: CSV, or VisualDL's format."""

import contextlib
import csv
import io
import os
import sys
from collections.abc import Iterable, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from few_shot.callbacks.base import Callback, Logs
from few_shot.errors import import_extra
from few_shot.storage import write_atomically


def write_csv(path: Path, rows: Sequence[Logs], separator: str = ",") -> None:
    """Replace `path` with `rows`. The columns are all their keys, in order of appearance."""
    text = io.StringIO()
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if columns:
        writer = csv.DictWriter(text, columns, delimiter=separator, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    write_atomically(path, text.getvalue().encode())


class CSVLogger(Callback):
    """Keeps `filename` up to date with a row for each epoch, and makes its folder if need be."""

    def __init__(
        self, filename: str | os.PathLike[str], separator: str = ",", append: bool = False
    ) -> None:
        self.filename, self.separator, self.append = Path(filename), separator, append

    def on_train_begin(self, logs: Logs) -> None:
        self._rows: list[Logs] = []
        if self.append and self.filename.is_file():
            with self.filename.open(newline="", encoding="utf-8") as file:
                self._rows = list(csv.DictReader(file, delimiter=self.separator))
        # An unwritable path should fail now, and not an epoch later.
        write_csv(self.filename, self._rows, self.separator)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._rows.append({"epoch": epoch, **dict(sorted(logs.items()))})
        write_csv(self.filename, self._rows, self.separator)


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
