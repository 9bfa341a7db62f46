"""A comparison's rows as plain text, Markdown or LaTeX."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from few_shot.eval.protocol import protocol_words
from few_shot.text import as_text, text_table

_HEADER = ["Model", "Accuracy, %", "Difference", "Transductive"]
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


def _cells(rows: Rows, escape: Callable[[str], str], spread: str) -> list[list[str]]:
    def difference(row: Mapping[str, Any]) -> str:
        points = round(100 * row["difference"], 2) or 0.0  # Never -0.00.
        return f"{points:+.2f} {spread} {100 * row['difference_ci95']:.2f}"

    body = [
        [
            escape(as_text(row["name"])),
            f"{100 * row['accuracy']:.2f} {spread} {100 * row['ci95']:.2f}",
            difference(row) if number else "",
            "yes" if row["transductive"] else "no",
        ]
        for number, row in enumerate(rows)
    ]
    return [list(map(escape, _HEADER)), *body]


def _caption(rows: Rows) -> str:
    first = rows[0]
    protocol = ", ".join([f"{first['ways']}-way {first['shots']}-shot", *protocol_words(first)])
    return as_text(
        f"{protocol}. Intervals are 95%. Differences from the first row are paired by episode."
    )


def _text(rows: Rows) -> list[str]:
    header, *body = _cells(rows, str, "+/-")
    return [text_table(header, body), f"Protocol: {_caption(rows)}"]


def _markdown(rows: Rows) -> list[str]:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)

    header, *body = (f"| {' | '.join(row)} |" for row in _cells(rows, escape, "±"))
    return [header, "|---|---:|---:|---|", *body, "", escape(_caption(rows))]


def _latex(rows: Rows) -> list[str]:
    def escape(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    header, *body = (" & ".join(row) + r" \\" for row in _cells(rows, escape, r"$\pm$"))
    grid = [r"\begin{tabular}{lrrl}", r"\hline", header, r"\hline", *body, r"\hline"]
    caption = rf"\caption{{{escape(_caption(rows))}}}"
    return [r"\begin{table}", r"\centering", caption, *grid, r"\end{tabular}", r"\end{table}"]


FORMATS = {"text": _text, "markdown": _markdown, "latex": _latex}


def comparison_table(rows: Rows, form: str) -> str:
    return "\n".join(FORMATS[form](rows))
