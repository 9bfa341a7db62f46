"""The result of `leave_one_out`, for a terminal."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from few_shot.predict.names import display_width, for_terminal

_MOST_LISTED = 10


def describe_leave_one_out(score: Mapping[str, Any]) -> str:
    """The accuracy, that of each class, the pairs that were confused, and the worst mistakes."""
    low, high = score["interval95"]
    blocks = [
        f"Leave-one-out accuracy: {score['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%})\n"
        f"{score['correct']} of {score['scored']} examples in {score['ways']} classes got their "
        "own label from the other examples.",
        _table(("class", "correct", "accuracy"), [*map(_class_row, score["classes"])]),
    ]
    if score["mistakes"]:
        pairs = [(pair["label"], pair["predicted"], pair["count"]) for pair in score["confused"]]
        blocks.append(_table(("class", "taken for", "times"), pairs, _MOST_LISTED))
    if files := [
        (wrong["predicted"], f"{wrong['probability']:.4f}", wrong["path"])
        for wrong in score["mistakes"]
        if wrong["path"]
    ]:
        blocks.append(_table(("taken for", "probability", "path"), files, _MOST_LISTED))
    return "\n\n".join(blocks)


def _class_row(entry: Mapping[str, Any]) -> tuple[object, str, str]:
    if entry["accuracy"] is None:
        return entry["label"], "-", "needs a second example"
    return entry["label"], f"{entry['correct']}/{entry['examples']}", f"{entry['accuracy']:.1%}"


def _table(header: Sequence[str], rows: Sequence[Sequence[object]], most: int | None = None) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    cells = [[for_terminal(str(cell), encoding) for cell in row] for row in (header, *rows[:most])]
    widths = [max(map(display_width, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(
            cell + " " * (width - display_width(cell))
            for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]
    if unlisted := len(rows) - len(rows[:most]):
        lines.append(f"and {unlisted} more, which --json lists")
    return "\n".join(lines)
