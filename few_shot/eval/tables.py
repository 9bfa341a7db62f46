"""A comparison's rows as plain text, Markdown or LaTeX."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

from few_shot.eval.protocol import column_words, protocol_words, short_name, task_words
from few_shot.text import as_text, text_table

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a row's end, it would open an argument.
    "*": "{*}",
} | {char: "\\" + char for char in "&%$#_{}"}

Rows = Sequence[Mapping[str, Any]]


def _columns(rows: Rows) -> list[Rows]:
    """The rows of each data set and number of shots."""
    return [[*each] for _, each in groupby(rows, lambda row: (row["dataset"], row["shots"]))]


def _cells(
    rows: Rows, escape: Callable[[str], str], spread: str, minus: str = "-"
) -> list[list[str]]:
    columns, has_seeds = _columns(rows), any(row["seeds"] > 1 for row in rows)
    first = columns[0][0]

    def figures(row: Mapping[str, Any], is_first: bool) -> list[str]:
        points = round(100 * row["difference"], 2) or 0.0  # Never -0.00.
        signed = f"{points:+.2f}".replace("-", minus)
        difference = f"{signed} {spread} {100 * row['difference_ci95']:.2f}"
        is_fair = row["seeds"] > 1 or first["seeds"] > 1
        deviation = "" if row["deviation"] is None else f" (sd {100 * row['deviation']:.2f})"
        accuracy = f"{100 * row['accuracy']:.2f} {spread} {100 * row['ci95']:.2f}{deviation}"
        return [
            accuracy,
            *["" if is_first else difference + " (one run)" * (not is_fair)] * is_compared,
        ]

    is_compared = len(columns[0]) > 1
    titles = [column_words(x[0], (row["dataset"] for row in rows)) + ", %" for x in columns]
    titles = titles if len(columns) > 1 else ["Accuracy, %"]
    header = [x for title in titles for x in (title, *["Difference"] * is_compared)]
    body = [
        [
            escape(as_text(own[0]["name"])),
            *[str(own[0]["seeds"])] * has_seeds,
            *(cell for row in own for cell in figures(row, not number)),
            "yes" if own[0]["transductive"] else "no",
        ]
        for number, own in enumerate(zip(*columns, strict=True))
    ]
    return [
        [*map(escape, map(as_text, ["Model", *["Seeds"] * has_seeds, *header, "Transductive"]))],
        *body,
    ]


def _caption(rows: Rows) -> str:
    tasks = defaultdict(list)
    for first, *_ in _columns(rows):
        shown = {**first, "dataset": short_name(first["dataset"], (x["dataset"] for x in rows))}
        tasks[", ".join(protocol_words(shown))].append(task_words(first))
    protocol = "; ".join(f"{', '.join(shapes)}, {place}" for place, shapes in tasks.items())
    text = f"{protocol}. Intervals are 95%. Differences from the first row are paired by episode."
    if any(row["seeds"] > 1 for row in rows):
        text += " With seeds, intervals count them too, and sd is the deviation between them."
    if len(_columns(rows)[0]) > 1 and any(row["seeds"] == 1 for row in rows):
        text += " With one run, an interval holds for these weights: another seed may lie outside."
    return as_text(text)


def _text(rows: Rows) -> list[str]:
    header, *body = _cells(rows, str, "+/-")
    return [text_table(header, body), f"Protocol: {_caption(rows)}"]


def _markdown(rows: Rows) -> list[str]:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)

    cells = _cells(rows, escape, "±")
    header, *body = (f"| {' | '.join(row)} |" for row in cells)
    return [header, f"|---|{'---:|' * (len(cells[0]) - 2)}---|", *body, "", escape(_caption(rows))]


def _latex(rows: Rows) -> list[str]:
    def escape(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    cells = _cells(rows, escape, r"$\pm$", "$-$")
    header, *body = (" & ".join(row) + r" \\" for row in cells)
    grid = [
        rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 2)}l}}",
        r"\hline",
        header,
        r"\hline",
        *body,
        r"\hline",
    ]
    caption = rf"\caption{{{escape(_caption(rows))}}}"
    return [r"\begin{table}", r"\centering", caption, *grid, r"\end{tabular}", r"\end{table}"]


FORMATS = {"text": _text, "markdown": _markdown, "latex": _latex}


def comparison_table(rows: Rows, form: str) -> str:
    return "\n".join(FORMATS[form](rows))
