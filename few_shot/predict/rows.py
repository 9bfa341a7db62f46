"""One query's answer, and the three ways to write answers as they come."""

import csv
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from few_shot.datasets.labels import Label
from few_shot.errors import FewShotError
from few_shot.predict.answers import NEAREST, Answer
from few_shot.predict.defects.finding import Finding
from few_shot.predict.unknown import UNKNOWN
from few_shot.storage import editable_output
from few_shot.text import as_text, for_spreadsheet, for_terminal


class Row(NamedTuple):
    """One image's answer, or why it has none."""

    path: str
    answer: Answer | Finding | FewShotError

    @property
    def error(self) -> str | None:
        return as_text(str(self.answer)) if isinstance(self.answer, FewShotError) else None

    def to_json(self, columns: "Columns") -> dict[str, Any]:
        if isinstance(answer := self.answer, FewShotError):
            lacking: dict[str, Any] = {"probability": None, "rejected": False}
            lacking = {"anomaly": None, "regions": []} if columns.inspects else lacking
            lacking |= {"top": []} if columns.top else {}
            return {"path": self.path, "label": None, **lacking, "error": self.error}
        entry = answer.to_json() if isinstance(answer, Finding) else columns.entry(answer)
        nearest = {"nearest": [x.to_json() for x in answer.nearest]} if answer.nearest else {}
        return {"path": self.path, **entry, **nearest}


class Columns(NamedTuple):
    """What the rows hold, beside a label and its probability or its anomaly."""

    top: int = 0
    closest: bool = False
    familiarity: bool = False
    nearest: int = 0
    inspects: bool = False

    @classmethod
    def of(cls, classifier: Any, top: int | None, explain: bool) -> "Columns":
        if classifier.model.inspects:
            if top:
                raise FewShotError("`defects` gives no probabilities, so leave --top out.")
            return cls(nearest=NEAREST * explain, inspects=True)
        rejects = classifier.reject is not None or bool(classifier.unknown)
        most = min(top or 0, len(classifier.gallery_.labels))
        return cls(most, rejects, bool(classifier.unknown or explain), NEAREST * explain)

    @property
    def names(self) -> list[str]:
        """Those of `cells`."""
        if self.inspects:
            return ["label", "anomaly", "boxes"]
        guesses = _ranked(("label", "probability"), self.top or 1)
        return [*guesses, *["familiarity"] * self.familiarity, *["closest"] * self.closest]

    def cells(self, answer: Answer | Finding) -> list[Any]:
        """With "unknown" in place of a first label that was rejected."""
        if isinstance(answer, Finding):
            boxes = "; ".join(" ".join(map(str, each.box)) for each in answer.regions)
            return [answer.label, answer.anomaly, boxes]
        (_, share), *others = answer.likeliest(self.top or 1)
        return [
            *(cell for guess in [(answer.label, share), *others] for cell in guess),
            *[answer.familiarity] * self.familiarity,
            *[answer.closest if answer.rejected else ""] * self.closest,
        ]

    def entry(self, answer: Answer) -> dict[str, Any]:
        guesses = [{"label": x, "probability": y} for x, y in answer.likeliest(self.top or 1)]
        entry: dict[str, Any] = guesses[0] | {"label": answer.label, "rejected": answer.rejected}
        entry |= {"closest": guesses[0]["label"]} if answer.rejected else {}
        entry |= {"familiarity": answer.familiarity} if self.familiarity else {}
        return entry | ({"top": guesses} if self.top else {})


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
    """The path comes last, so that rows line up as they come, however long the paths are."""
    from wcwidth import wcswidth

    def shown(text: object) -> str:
        return for_terminal(str(text), output.encoding)

    names = [name.partition("_")[0] for name in columns.names]
    width = max(wcswidth(shown(x)) for x in [*classes, UNKNOWN])

    def cell(name: str, value: Any) -> str:
        if name in ("label", "closest"):
            return shown(value) + " " * (width - wcswidth(shown(value)))
        if name == "boxes":  # The worst, since the others would not fit.
            return f"{value.partition(';')[0] + '; ...' * (';' in value):<24}"
        return (value if isinstance(value, str) else f"{value:.4f}").rjust(len(name))

    def line(values: Sequence[Any], last: str) -> None:
        output.write("  ".join([*map(cell, names, values), shown(last)]) + "\n")

    def write(row: Row) -> None:
        if isinstance(answer := row.answer, FewShotError):
            return line(["-" * (x != "closest") for x in names], f"error: {row.error}")
        line(columns.cells(answer), row.path)
        for example, similarity in answer.nearest:
            values = [similarity if name == "familiarity" else "" for name in names]
            line(values, f"  like {example.name} ({example.label})")

    line(names, "path")
    yield write


@contextmanager
def json_writer(output: Output, columns: Columns) -> Iterator[Writer]:
    """One array, in ASCII so that it suits any terminal. It is closed even if the run stops."""
    separator = "\n"

    def write(row: Row) -> None:
        nonlocal separator
        output.write(separator + json.dumps(row.to_json(columns)))
        separator = ",\n"

    output.write("[")
    try:
        yield write
    finally:
        output.write("\n]\n")


@contextmanager
def csv_table(target: Path, header: Sequence[str], overwrite: bool) -> Iterator[Callable]:
    """Gives a function that writes rows of cells. The file appears when it is complete."""
    # Excel needs the byte-order mark to read UTF-8, and the quotes where it splits at semicolons.
    with (
        editable_output(target, overwrite) as partial,
        partial.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        # Unquoted, since a reader that keeps the mark would also keep the first name's quotes.
        csv.writer(file).writerow(header)
        yield csv_rows(file)


def csv_rows(file: TextIO, end: str = "\r\n", separator: str = ",") -> Callable:
    table = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC, lineterminator=end)
    return lambda *rows: table.writerows(
        [for_spreadsheet(x) if isinstance(x, str) else x for x in cells] for cells in rows
    )


@contextmanager
def csv_writer(target: Path, columns: Columns, overwrite: bool) -> Iterator[Writer]:
    names = [*columns.names, *_ranked(("nearest", "similarity"), columns.nearest)]
    last = ["error"] if columns.inspects else ["error", "rejected"]

    def cells(row: Row) -> list[Any]:
        found: list[Any] = []
        if not isinstance(answer := row.answer, FewShotError):
            nearest = (x for each in answer.nearest for x in (each.example.name, each.similarity))
            found = [*columns.cells(answer), *nearest]
        ends = row.error or "", int(isinstance(answer, Answer) and answer.rejected)
        return [row.path, *found, *[""] * (len(names) - len(found)), *ends[: len(last)]]

    with csv_table(target, ["path", *names, *last], overwrite) as write:
        yield lambda row: write(cells(row))


def _ranked(names: Sequence[str], count: int) -> list[str]:
    return [name + f"_{rank}" * (rank > 1) for rank in range(1, count + 1) for name in names]
