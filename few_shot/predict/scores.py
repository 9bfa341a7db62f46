"""Answers whose truth is known, summed up as JSON and as text."""

import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from few_shot.datasets.decoding import ImageSource
from few_shot.predict.answers import Answer
from few_shot.predict.fitted import Fit
from few_shot.predict.names import display_width, for_terminal
from few_shot.predict.rows import UNKNOWN
from few_shot.predict.sources import Label

LEAVE_ONE_OUT, TEST = "leave-one-out", "test"

_MOST_LISTED = 10


class Case(NamedTuple):
    name: str
    path: str | None
    label: Label
    answer: Answer
    known: bool = True  # whether `label` is one of the classifier's classes
    source: ImageSource | None = None  # of a test image

    @property
    def is_right(self) -> bool:
        if not self.known:
            return self.answer.rejected
        return not self.answer.rejected and self.answer.closest == self.label

    @property
    def wanted(self) -> Label:
        return self.label if self.known else UNKNOWN

    def to_json(self) -> dict[str, Any]:
        answer = self.answer
        return {
            "name": self.name,
            "path": self.path,
            "label": self.label,
            "predicted": answer.label,
            "probability": float(answer.probabilities.max()),
            "familiarity": answer.familiarity,
            "nearest": [each.to_json() for each in answer.nearest],
        }


def mistakes_in(cases: Sequence[Case]) -> list[Case]:
    """Wrong classes before images that were only called unknown, and the most confident first."""
    wrong = (case for case in cases if not case.is_right)
    return sorted(wrong, key=lambda case: (case.answer.rejected, -case.answer.probabilities.max()))


def tally(cases: Sequence[Case], fit: Fit, protocol: str) -> dict[str, Any]:
    """What all protocols report."""
    mistakes = [case for case in cases if not case.is_right]
    pairs = Counter((case.label, case.answer.label) for case in mistakes)
    correct = len(cases) - len(mistakes)
    return {
        "accuracy": correct / len(cases),
        "interval95": wilson_interval(correct, len(cases)),
        "correct": correct,
        "scored": len(cases),
        "method": fit.embedder.model.method.name,
        "protocol": protocol,
        "ways": len(fit.classes),
        "confused": [
            {"label": label, "predicted": predicted, "count": count}
            for (label, predicted), count in pairs.most_common()
        ],
        "mistakes": [case.to_json() for case in mistakes_in(mistakes)],
    }


def precision_and_recall(cases: Sequence[Case], fit: Fit) -> list[dict[str, Any]]:
    """For each class, and last for "unknown" if that was ever the answer or the truth."""
    tested = Counter(case.wanted for case in cases)
    chosen = Counter(case.answer.label for case in cases)
    right = Counter(case.wanted for case in cases if case.is_right)
    others = [UNKNOWN] * (UNKNOWN in tested + chosen and UNKNOWN not in fit.classes)
    return [
        {
            "label": label,
            "examples": fit.counts[label],
            "tested": tested[label],
            "correct": right[label],
            "precision": right[label] / chosen[label] if chosen[label] else None,
            "recall": right[label] / tested[label] if tested[label] else None,
        }
        for label in [*fit.classes, *others]
    ]


def wilson_interval(correct: int, count: int) -> list[float]:
    """Unlike a mean and its deviation, it does not claim certainty from ten right answers."""
    z = 1.96
    reach = z * math.sqrt(correct * (count - correct) / count + z**2 / 4)
    low, high = ((correct + z**2 / 2 + step) / (count + z**2) for step in (-reach, reach))
    return [low if correct else 0.0, high if correct < count else 1.0]


def headline(score: Mapping[str, Any]) -> str:
    low, high = score["interval95"]
    title = score["protocol"].capitalize()
    return f"{title} accuracy: {score['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%})"


def sentences(score: Mapping[str, Any]) -> list[str]:
    """What the accuracy is of."""
    count = f"{score['correct']} of {score['scored']}"
    if score["protocol"] != TEST:
        lines = [
            f"{count} examples in {score['ways']} classes got their own label from the other "
            "examples."
        ]
        if score["protocol"] != LEAVE_ONE_OUT:
            lines.append(
                "They were left out in groups, since this head must be fitted anew each time. "
                "--exact leaves them out one by one."
            )
        return lines
    lines, unknown = [f"{count} test images got the right answer."], score["unknown"]
    if unknown["lost"] or unknown["threshold"] is not None:
        lines.append(
            f"Of {unknown['known']} images of known classes, {unknown['lost']} were called unknown."
        )
    if unknown["foreign"]:
        lines.append(
            f"Of {unknown['foreign']} images of {len(unknown['classes'])} class(es) with no "
            f"examples, {unknown['caught']} were called unknown."
        )
    return lines


def describe(score: Mapping[str, Any]) -> str:
    """The accuracy, that of each class, the pairs that were confused, and the worst mistakes."""
    blocks = ["\n".join([headline(score), *sentences(score)])]
    if score["protocol"] == TEST:
        header = "class", "correct", "precision", "recall"
        blocks.append(_table(header, [*map(class_cells, score["classes"])]))
    else:
        blocks.append(
            _table(("class", "correct", "accuracy"), [*map(_class_row, score["classes"])])
        )
    if score["mistakes"]:
        pairs = [(pair["label"], pair["predicted"], pair["count"]) for pair in score["confused"]]
        blocks.append(_table(("class", "taken for", "times"), pairs, _MOST_LISTED))
    if files := [
        (wrong["predicted"], f"{wrong['probability']:.4f}", wrong["path"])
        for wrong in score["mistakes"]
        if wrong["path"]
    ]:
        blocks.append(_table(("taken for", "probability", "path"), files, _MOST_LISTED))
    if misfiled := [
        (each["label"], each["predicted"], each["path"])
        for each in score.get("misfiled", ())
        if each["path"]
    ]:
        blocks.append(_table(("filed under", "looks like", "path"), misfiled, _MOST_LISTED))
    return "\n\n".join(blocks)


def class_cells(entry: Mapping[str, Any]) -> tuple[str, ...]:
    shares = ("-" if entry[x] is None else f"{entry[x]:.1%}" for x in ("precision", "recall"))
    return str(entry["label"]), f"{entry['correct']}/{entry['tested']}", *shares


def _class_row(entry: Mapping[str, Any]) -> tuple[object, str, str]:
    if entry["accuracy"] is None:
        return entry["label"], "-", "needs a second example" if entry["examples"] else "no examples"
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
