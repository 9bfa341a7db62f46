"""One query's answer, and the three ways to write answers as they come."""

import csv
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

import numpy as np

from few_shot.errors import FewShotError
from few_shot.predict.names import as_text, display_width, for_spreadsheet, for_terminal
from few_shot.predict.sources import Label
from few_shot.storage import atomic_path

if TYPE_CHECKING:
    from few_shot.predict.answers import Answer
    from few_shot.predict.fitted import Neighbour

log = logging.getLogger(__name__)

UNKNOWN, UNKNOWN_RATE = "unknown", 0.05
NEAREST = 3  # examples that are given as the reason for an answer


class Row(NamedTuple):
    path: str
    guesses: Sequence[tuple[Label, float]]  # labels and probabilities, likeliest first
    error: str | None = None  # in which case there are no guesses
    rejected: bool = False
    familiarity: float | None = None
    nearest: Sequence["Neighbour"] = ()

    @property
    def answers(self) -> Sequence[tuple[Label, float]]:
        """The guesses, with "unknown" in place of a first label that was rejected."""
        return [(UNKNOWN, self.guesses[0][1]), *self.guesses[1:]] if self.rejected else self.guesses

    @property
    def closest(self) -> Label:
        """The label that was rejected, if any."""
        return self.guesses[0][0] if self.rejected else ""

    @classmethod
    def from_answer(cls, path: str, answer: "Answer | FewShotError", top: int = 1) -> "Row":
        if isinstance(answer, FewShotError):
            return cls(path, [], str(answer))
        ranked = (-answer.probabilities).argsort(kind="stable")[:top]
        guesses = [(answer.classes[index], float(answer.probabilities[index])) for index in ranked]
        return cls(path, guesses, None, answer.rejected, answer.familiarity, answer.nearest)

    def to_json(self, with_top: bool = False) -> dict[str, Any]:
        guesses = [{"label": label, "probability": chance} for label, chance in self.guesses]
        best = guesses[0] if guesses else {"label": None, "probability": None}
        entry: dict[str, Any] = {"path": self.path, **best}
        if self.rejected:
            entry |= {"label": UNKNOWN, "closest": self.closest}
        if self.familiarity is not None:
            entry["familiarity"] = self.familiarity
        if with_top:
            entry["top"] = guesses
        if self.nearest:
            entry["nearest"] = [each.to_json() for each in self.nearest]
        if self.error:
            entry["error"] = as_text(self.error)
        return entry


class Columns(NamedTuple):
    """What the rows of a table or a CSV file hold."""

    top: int = 1
    closest: bool = False
    familiarity: bool = False
    nearest: int = 0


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
def table_writer(output: Output, classes: Sequence[Label], columns: Columns) -> Iterator[Writer]:
    """The path comes last, so that the columns line up however long the paths are."""
    labels = [*classes, *[UNKNOWN] * columns.closest]
    shown = {label: for_terminal(str(label), output.encoding) for label in labels}
    width = max(map(display_width, [*shown.values(), "label"]))

    def padded(label: str) -> str:
        return label + " " * (width - display_width(label))

    def line(pairs: Sequence[tuple[str, str]], closest: str, familiarity: str, last: str) -> None:
        cells = [f"{padded(label)}  {probability:>11}" for label, probability in pairs]
        cells += [f"{familiarity:>11}"] * columns.familiarity + [padded(closest)] * columns.closest
        output.write("  ".join([*cells, for_terminal(last, output.encoding)]) + "\n")

    def write(row: Row) -> None:
        if row.error:
            return line([("-", "-")] * columns.top, "", "-", f"error: {row.error}")
        pairs = [(shown[label], f"{chance:.4f}") for label, chance in row.answers]
        line(
            pairs,
            shown[row.closest] if row.rejected else "",
            f"{row.familiarity or 0:.4f}",
            row.path,
        )
        for example, similarity in row.nearest:
            reason = f"  like {example.name} ({example.label})"
            line([("", "")] * columns.top, "", f"{similarity:.4f}", reason)

    line([("label", "probability")] * columns.top, "closest", "familiarity", "path")
    yield write


@contextmanager
def json_writer(output: Output, with_top: bool) -> Iterator[Writer]:
    """One array, in ASCII so that it suits any terminal. It is closed even if the run stops."""
    separator = "\n"

    def write(row: Row) -> None:
        nonlocal separator
        output.write(separator + json.dumps(row.to_json(with_top)))
        separator = ",\n"

    output.write("[")
    try:
        yield write
    finally:
        output.write("\n]\n")


@contextmanager
def csv_writer(target: Path, columns: Columns) -> Iterator[Writer]:
    """The file appears when it is complete."""
    # Excel needs the byte-order mark to read UTF-8, and the quotes where it splits at semicolons.
    with (
        atomic_path(target) as partial,
        partial.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)

        def write(row: Row) -> None:
            guesses = [cell for guess in row.answers for cell in guess] or [""] * (2 * columns.top)
            reasons = [cell for x in row.nearest for cell in (x.example.name, x.similarity)]
            cells = [
                *guesses,
                *["" if row.error else row.familiarity] * columns.familiarity,
                *[row.closest] * columns.closest,
                *reasons,
                *[""] * (2 * columns.nearest - len(reasons)),
            ]
            table.writerow(
                for_spreadsheet(cell) if isinstance(cell, str) else cell
                for cell in (row.path, *cells, row.error or "")
            )

        names = [
            *_ranked(("label", "probability"), columns.top),
            *["familiarity"] * columns.familiarity,
            *["closest"] * columns.closest,
            *_ranked(("nearest", "similarity"), columns.nearest),
        ]
        # Unquoted, since a reader that keeps the mark would also keep the first name's quotes.
        csv.writer(file).writerow(["path", *names, "error"])
        yield write


def _ranked(names: Sequence[str], count: int) -> list[str]:
    return [name + f"_{rank}" * (rank > 1) for rank in range(1, count + 1) for name in names]


def check_threshold(reject: float | None) -> None:
    is_number = isinstance(reject, Real) and not isinstance(reject, bool)
    if reject is not None and not (is_number and 0 <= reject <= 1):
        raise FewShotError(
            f"--reject must be a probability from 0 to 1, such as 0.9, not {reject!r}."
        )


def check_rate(rate: float) -> None:
    if not (isinstance(rate, Real) and 0 < rate < 1):
        raise FewShotError(
            f"--unknown-rate must be a share between 0 and 1, such as 0.05, not {rate!r}."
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
