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
from few_shot.predict.unknown import UNKNOWN
from few_shot.storage import editable_output
from few_shot.text import as_text, for_spreadsheet, for_terminal


class Row(NamedTuple):
    """One image's answer, or why it has none."""

    path: str
    answer: Answer | FewShotError

    @property
    def error(self) -> str | None:
        return as_text(str(self.answer)) if isinstance(self.answer, FewShotError) else None

    def to_json(self, columns: "Columns") -> dict[str, Any]:
        entry: dict[str, Any] = {
            "path": self.path,
            "label": None,
            "probability": None,
            "rejected": False,
        }
        if isinstance(answer := self.answer, FewShotError):
            return entry | ({"top": []} if columns.top else {}) | {"error": self.error}
        guesses = [
            {"label": x, "probability": share} for x, share in answer.likeliest(columns.top or 1)
        ]
        entry |= guesses[0] | {"label": answer.label, "rejected": answer.rejected}
        entry |= {"closest": guesses[0]["label"]} if answer.rejected else {}
        entry |= {"familiarity": answer.familiarity} if columns.familiarity else {}
        entry |= {"top": guesses} if columns.top else {}
        return entry | (
            {"nearest": [x.to_json() for x in answer.nearest]} if answer.nearest else {}
        )


class Columns(NamedTuple):
    """What the rows hold, beside a label and its probability."""

    top: int = 0
    closest: bool = False
    familiarity: bool = False
    nearest: int = 0

    @classmethod
    def of(cls, classifier: Any, top: int | None, explain: bool) -> "Columns":
        rejects = classifier.reject is not None or bool(classifier.unknown)
        most = min(top or 0, len(classifier.gallery_.labels))
        return cls(most, rejects, bool(classifier.unknown or explain), NEAREST * explain)

    def guesses(self, answer: Answer) -> list[tuple[Label, float]]:
        """With "unknown" in place of a first label that was rejected."""
        (_, share), *others = answer.likeliest(self.top or 1)
        return [(answer.label, share), *others]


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

    width, top = max(wcswidth(shown(x)) for x in [*classes, UNKNOWN]), columns.top or 1

    def line(
        pairs: Sequence[tuple[object, str]], closest: object, familiarity: str, last: str
    ) -> None:
        def padded(label: object) -> str:
            return shown(label) + " " * (width - wcswidth(shown(label)))

        cells = [f"{padded(label)}  {probability:>11}" for label, probability in pairs]
        cells += [f"{familiarity:>11}"] * columns.familiarity + [padded(closest)] * columns.closest
        output.write("  ".join([*cells, shown(last)]) + "\n")

    def write(row: Row) -> None:
        if isinstance(answer := row.answer, FewShotError):
            return line([("-", "-")] * top, "", "-", f"error: {row.error}")
        pairs = [(label, f"{share:.4f}") for label, share in columns.guesses(answer)]
        line(
            pairs,
            answer.closest if answer.rejected else "",
            f"{answer.familiarity or 0:.4f}",
            row.path,
        )
        for example, similarity in answer.nearest:
            line(
                [("", "")] * top,
                "",
                f"{similarity:.4f}",
                f"  like {example.name} ({example.label})",
            )

    line([("label", "probability")] * top, "closest", "familiarity", "path")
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
    """Gives a function that writes a row of cells. The file appears when it is complete."""
    # Excel needs the byte-order mark to read UTF-8, and the quotes where it splits at semicolons.
    with (
        editable_output(target, overwrite) as partial,
        partial.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        # Unquoted, since a reader that keeps the mark would also keep the first name's quotes.
        csv.writer(file).writerow(header)
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        yield lambda cells: table.writerow(
            for_spreadsheet(x) if isinstance(x, str) else x for x in cells
        )


@contextmanager
def csv_writer(target: Path, columns: Columns, overwrite: bool) -> Iterator[Writer]:
    names = [
        *_ranked(("label", "probability"), columns.top or 1),
        *["familiarity"] * columns.familiarity,
        *["closest"] * columns.closest,
        *_ranked(("nearest", "similarity"), columns.nearest),
    ]

    def cells(row: Row) -> list[Any]:
        if isinstance(answer := row.answer, FewShotError):
            return [row.path, *[""] * len(names), row.error, 0]
        found = [
            *(cell for guess in columns.guesses(answer) for cell in guess),
            *[answer.familiarity] * columns.familiarity,
            *[answer.closest if answer.rejected else ""] * columns.closest,
            *(cell for each in answer.nearest for cell in (each.example.name, each.similarity)),
        ]
        return [row.path, *found, *[""] * (len(names) - len(found)), "", int(answer.rejected)]

    with csv_table(target, ["path", *names, "error", "rejected"], overwrite) as write:
        yield lambda row: write(cells(row))


def _ranked(names: Sequence[str], count: int) -> list[str]:
    return [name + f"_{rank}" * (rank > 1) for rank in range(1, count + 1) for name in names]
