"""How well a model tells a user's classes apart, judged from the examples alone."""

import logging
import math
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from few_shot.checkpoints.loading import ModelSource, as_model
from few_shot.core import features
from few_shot.datasets.labelled import LabelledImages
from few_shot.errors import FewShotError
from few_shot.predict.names import display_width, for_terminal
from few_shot.predict.sources import Images
from few_shot.predict.support import Example, ImageReader, Label, Support, read_examples

log = logging.getLogger(__name__)


def leave_one_out(
    model: ModelSource,
    images: Images | LabelledImages,
    labels: Iterable[Label] | None = None,
    *,
    invert: bool = False,
    verbose: bool = False,
) -> dict[str, Any]:
    """Label each example as a `Classifier` would that was fitted on all the others.

    The arguments are those of `Classifier` and its `fit`; `verbose` shows progress. The result is
    plain JSON. A class with a single example competes for the others, but is not scored itself.
    """
    model = as_model(model)
    support = Support(read_examples(images, labels, ImageReader(model.card.images, invert)))
    examples, one_hot = support.examples, support.one_hot()
    model.learner.require_ways(len(support.classes))
    scored = np.flatnonzero(one_hot @ one_hot.sum(0) > 1)
    if not len(scored):
        raise FewShotError(
            "Every class has a single example, so none can be left out. Add a second one to each."
        )
    _warn_of_copies(examples)

    bar: dict[str, Any] = {"unit": " images", "leave": False, "disable": None if verbose else True}
    found = features.extract(
        model.learner, (example.image for example in tqdm(examples, "Looking", **bar))
    )
    mistakes = []
    names = model.learner.embed_names(support.classes)
    answers = features.left_out_answers(model.learner, found, one_hot, scored, names)
    for left_out, answer in zip(tqdm(scored, "Leaving out", **bar), answers, strict=True):
        example, predicted = examples[left_out], support.classes[answer.argmax()]
        if predicted != example.label:
            wrong = {"predicted": predicted, "probability": float(answer.max())}
            mistakes.append({"path": example.path, "label": example.label, **wrong})

    correct = len(scored) - len(mistakes)
    return {
        "accuracy": correct / len(scored),
        "interval95": _wilson_interval(correct, len(scored)),
        "correct": correct,
        "scored": len(scored),
        "method": model.method.name,
        "protocol": "leave-one-out",
        "ways": len(support.classes),
        "classes": _by_class(examples, mistakes),
        "confused": _confused_pairs(mistakes),
        "mistakes": sorted(mistakes, key=lambda mistake: -mistake["probability"]),
    }


def _by_class(examples: Sequence[Example], mistakes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    wrong = Counter(mistake["label"] for mistake in mistakes)
    return [
        {
            "label": label,
            "examples": count,
            "correct": count - wrong[label] if count > 1 else None,
            "accuracy": (count - wrong[label]) / count if count > 1 else None,
        }
        for label, count in Counter(example.label for example in examples).items()
    ]


def _confused_pairs(mistakes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    pairs = Counter((mistake["label"], mistake["predicted"]) for mistake in mistakes)
    return [
        {"label": label, "predicted": predicted, "count": count}
        for (label, predicted), count in pairs.most_common()
    ]


def _wilson_interval(correct: int, count: int) -> list[float]:
    """Unlike a mean and its deviation, it does not claim certainty from ten right answers."""
    z = 1.96
    reach = z * math.sqrt(correct * (count - correct) / count + z**2 / 4)
    low, high = ((correct + z**2 / 2 + step) / (count + z**2) for step in (-reach, reach))
    return [low if correct else 0.0, high if correct < count else 1.0]


def _warn_of_copies(examples: Sequence[Example]) -> None:
    first: dict[int, Example] = {}
    pairs = [
        (original, example)
        for example in examples
        if (original := first.setdefault(hash(example.image.tobytes()), example)) is not example
    ]
    if pairs:
        log.warning(
            "Warning: %d example(s) repeat another, which distorts the score; %r and %r are one "
            "such pair. Remove the copies.",
            len(pairs),
            *(example.path or f"an image of {example.label}" for example in pairs[0]),
        )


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
