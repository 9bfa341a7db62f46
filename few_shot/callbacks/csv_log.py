"""The logs of each epoch as a row of a table."""

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path

from few_shot.callbacks.base import Callback, Logs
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
