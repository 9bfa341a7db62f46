"""One query's answer, and the three ways to write answers as they come."""

import csv
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from few_shot.errors import FewShotError
from few_shot.predict.names import as_text, display_width, for_spreadsheet, for_terminal
from few_shot.storage import atomic_path

log = logging.getLogger(__name__)

UNKNOWN = "unknown"


class Row(NamedTuple):
    path: str
    guesses: Sequence[tuple[str, float]]  # labels and probabilities, likeliest first
    error: str | None = None  # in which case there are no guesses
    rejected: bool = False

    @property
    def answers(self) -> Sequence[tuple[str, float]]:
        """The guesses, with "unknown" in place of a first label that was rejected."""
        return [(UNKNOWN, self.guesses[0][1]), *self.guesses[1:]] if self.rejected else self.guesses

    @property
    def closest(self) -> str:
        """The label that was rejected, if any."""
        return self.guesses[0][0] if self.rejected else ""

    @classmethod
    def from_answer(
        cls,
        path: str,
        answer: np.ndarray | FewShotError,
        classes: Sequence[str],
        top: int,
        reject: float | None,
    ) -> "Row":
        """`answer` is the probabilities [K] of `classes`, or why there are none."""
        if isinstance(answer, FewShotError):
            return cls(path, [], str(answer))
        ranked = (-answer).argsort(kind="stable")[:top]
        guesses = [(classes[index], float(answer[index])) for index in ranked]
        return cls(path, guesses, rejected=bool(is_rejected(answer, reject)))


class Output:
    def __init__(self, stream: TextIO) -> None:
        self.stream, self.encoding = stream, stream.encoding or "utf-8"
        self.abandoned = False

    def write(self, text: str) -> None:
        try:
            self.stream.write(text)
            self.stream.flush()
        except OSError as error:
            # Or Python would fail again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())
            self.abandoned = True
            if not isinstance(error, BrokenPipeError):
                raise FewShotError(
                    f"Cannot print the answers: {error.strerror}. Check where the output goes."
                ) from error


Writer = Callable[[Row], object]


@contextmanager
def table_writer(
    output: Output, classes: Sequence[str], top: int, rejecting: bool
) -> Iterator[Writer]:
    """The path comes last, so that the columns line up however long the paths are."""
    shown = {
        label: for_terminal(label, output.encoding) for label in [*classes, *[UNKNOWN] * rejecting]
    }
    width = max(map(display_width, [*shown.values(), "label"]))

    def padded(label: str) -> str:
        return label + " " * (width - display_width(label))

    def line(pairs: Sequence[tuple[str, str]], closest: str, last: str) -> None:
        cells = [f"{padded(label)}  {probability:>11}" for label, probability in pairs]
        cells += [padded(closest)] * rejecting
        output.write("  ".join([*cells, for_terminal(last, output.encoding)]) + "\n")

    def write(row: Row) -> None:
        if row.error:
            line([("-", "-")] * top, "", f"error: {row.error}")
        else:
            pairs = [(shown[label], f"{chance:.4f}") for label, chance in row.answers]
            line(pairs, shown.get(row.closest, ""), row.path)

    line([("label", "probability")] * top, "closest", "path")
    yield write


@contextmanager
def json_writer(output: Output, with_top: bool) -> Iterator[Writer]:
    """One array, in ASCII so that it suits any terminal. It is closed even if the run stops."""
    separator = "\n"

    def write(row: Row) -> None:
        nonlocal separator
        guesses = [{"label": label, "probability": chance} for label, chance in row.guesses]
        best = guesses[0] if guesses else {"label": None, "probability": None}
        entry: dict[str, Any] = {"path": row.path, **best}
        if row.rejected:
            entry |= {"label": UNKNOWN, "closest": row.closest}
        if with_top:
            entry["top"] = guesses
        if row.error:
            entry["error"] = as_text(row.error)
        output.write(separator + json.dumps(entry))
        separator = ",\n"

    output.write("[")
    try:
        yield write
    finally:
        output.write("\n]\n")


@contextmanager
def csv_writer(target: Path, top: int, rejecting: bool) -> Iterator[Writer]:
    """The file appears when it is complete."""
    # Excel needs the byte-order mark to read UTF-8, and the quotes where it splits at semicolons.
    with (
        atomic_path(target) as partial,
        partial.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)

        def write(row: Row) -> None:
            cells = [cell for guess in row.answers for cell in guess] or [""] * (2 * top)
            table.writerow(
                for_spreadsheet(cell) if isinstance(cell, str) else cell
                for cell in (row.path, *cells, *[row.closest] * rejecting, row.error or "")
            )

        ranks = ["", *(f"_{rank}" for rank in range(2, top + 1))]
        columns = [name + rank for rank in ranks for name in ("label", "probability")]
        # Unquoted, since a reader that keeps the mark would also keep the first name's quotes.
        csv.writer(file).writerow(["path", *columns, *["closest"] * rejecting, "error"])
        yield write


def check_threshold(reject: float | None) -> None:
    is_number = isinstance(reject, Real) and not isinstance(reject, bool)
    if reject is not None and not (is_number and 0 <= reject <= 1):
        raise FewShotError(
            f"--reject must be a probability from 0 to 1, such as 0.9, not {reject!r}."
        )


def warn_if_idle(reject: float | None, ways: int) -> None:
    if reject and reject <= 1 / ways:
        log.warning(
            "--reject %g rejects nothing, as the likeliest of %d classes has at least %.3g.",
            reject,
            ways,
            1 / ways,
        )


def is_rejected(probabilities: np.ndarray, reject: float | None) -> np.ndarray:
    """[..., K] -> bool [...]. In float64, so that it agrees with the numbers that are printed."""
    return probabilities.max(-1).astype(np.float64) < (reject or 0)
