"""Answers whose truth is known, summed up as JSON and as text."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from few_shot.datasets.examples import ExampleSources
from few_shot.datasets.labels import Label
from few_shot.datasets.queries import name_of, path_of, rereadable
from few_shot.embed.encoder import progress
from few_shot.errors import FewShotError
from few_shot.gallery.copies import is_copy
from few_shot.gallery.gallery import Gallery
from few_shot.images.sources import ImageSource
from few_shot.predict.answers import NEAREST, Answer
from few_shot.predict.predictor import Predictor
from few_shot.predict.unknown import strays_of, unknown_label
from few_shot.text import as_text, text_table

LEAVE_ONE_OUT, TEST = "leave-one-out", "test"

_MOST_LISTED, _MOST_KEPT = 10, 1000


class Case(NamedTuple):
    name: str
    path: str | None
    label: Label
    answer: Answer
    known: bool = True  # whether `label` is one of the classifier's classes
    source: ImageSource | None = None  # of a test image
    place: int = 0  # among those

    @property
    def is_right(self) -> bool:
        if not self.known:
            return self.answer.rejected
        return not self.answer.rejected and self.answer.closest == self.label

    @property
    def wanted(self) -> Label:
        return self.label if self.known else unknown_label(self.answer.classes)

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


class Judged(NamedTuple):
    cases: list[Case]
    errors: list[dict[str, Any]]  # the `path` and `error` of each image that cannot be read
    copies: list[str]  # the names of those that are examples too, and are not scored
    features: dict[int, np.ndarray]  # of some of the cases, by their `place`


def judged(predictor: Predictor, test: ExampleSources) -> Judged:
    gallery, sources = predictor.gallery, [*map(rereadable, test.sources)]
    if not sources:
        raise FewShotError("There are no images to score. Give at least one.")
    wanted, found = gallery.own_labels(test.labels), Judged([], [], [], {})
    results = progress(predictor.each(sources, NEAREST), "Testing", len(sources))
    for place, (source, own, result) in enumerate(zip(sources, wanted, results, strict=True)):
        if isinstance(result, FewShotError):
            found.errors.append({"path": path_of(source), "error": as_text(str(result))})
            continue
        (image, answer), name = result, name_of(source) or f"test image {place + 1}"
        if is_copy(image.pixel_hash, partial(gallery.encoder.picture, source), answer.nearest):
            found.copies.append(name)
            continue
        label = test.labels[place] if own is None else own
        found.cases.append(
            Case(name, path_of(source), label, answer, own is not None, source, place)
        )
        if place % (len(sources) // _MOST_KEPT + 1) == 0:
            found.features[place] = image.features
    if found.copies and not found.cases:
        raise FewShotError("The test images are copies of the examples. Give other images.")
    if not found.cases:
        raise FewShotError(f"None of the test images can be read. {found.errors[0]['error']}")
    return found


def mistakes_in(cases: Sequence[Case]) -> list[Case]:
    """Wrong classes before images that were only called unknown, and the most confident first."""
    wrong = (case for case in cases if not case.is_right)
    return sorted(wrong, key=lambda case: (case.answer.rejected, -case.answer.probabilities.max()))


def tally(cases: Sequence[Case], gallery: Gallery, protocol: str) -> dict[str, Any]:
    """What all protocols report."""
    mistakes = [case for case in cases if not case.is_right]
    pairs = Counter((case.label, case.answer.label) for case in mistakes)
    correct = len(cases) - len(mistakes)
    return {
        "accuracy": correct / len(cases),
        "interval95": wilson_interval(correct, len(cases)),
        "correct": correct,
        "scored": len(cases),
        "method": gallery.encoder.model.method.name,
        "protocol": protocol,
        "ways": len(gallery.labels),
        "confused": [
            {"label": label, "predicted": predicted, "count": count}
            for (label, predicted), count in pairs.most_common()
        ],
        "strays": [{"name": x.name, "path": x.path, "label": x.label} for x in strays_of(gallery)],
        "mistakes": [case.to_json() for case in mistakes_in(mistakes)],
    }


def precision_and_recall(cases: Sequence[Case], gallery: Gallery) -> list[dict[str, Any]]:
    """For each class, and last for "unknown" if that was ever the answer or the truth."""
    tested = Counter(case.wanted for case in cases)
    chosen = Counter(case.answer.label for case in cases)
    right = Counter(case.wanted for case in cases if case.is_right)
    unknown = unknown_label(gallery.labels)
    others = [unknown] * (unknown in tested + chosen and unknown not in gallery.labels)
    return [
        {
            "label": label,
            "examples": gallery.counts[label],
            "tested": tested[label],
            "correct": right[label],
            "precision": right[label] / chosen[label] if chosen[label] else None,
            "recall": right[label] / tested[label] if tested[label] else None,
        }
        for label in [*gallery.labels, *others]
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
            lines.append("They were left out in groups. --exact leaves them out one by one.")
        return lines + [f"{score['copies']} copies were left out with their originals."] * bool(
            score["copies"]
        )
    lines, unknown = [f"{count} test images got the right answer."], score["unknown"]
    if score["copies"]:
        lines.append(f"{score['copies']} more are copies of examples, and were not scored.")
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
    if strays := [(each["label"], each["path"] or each["name"]) for each in score["strays"]]:
        blocks.append(
            _table(("filed under", "unlike all the other examples"), strays, _MOST_LISTED)
        )
    return "\n\n".join(blocks)


def class_cells(entry: Mapping[str, Any]) -> tuple[str, ...]:
    shares = ("-" if entry[x] is None else f"{entry[x]:.1%}" for x in ("precision", "recall"))
    return str(entry["label"]), f"{entry['correct']}/{entry['tested']}", *shares


def _class_row(entry: Mapping[str, Any]) -> tuple[object, str, str]:
    if entry["accuracy"] is None:
        return (
            entry["label"],
            "-",
            ["no examples", "needs a second example", "not sampled"][min(entry["examples"], 2)],
        )
    return entry["label"], f"{entry['correct']}/{entry['scored']}", f"{entry['accuracy']:.1%}"


def _table(header: Sequence[str], rows: Sequence[Sequence[object]], most: int | None = None) -> str:
    unlisted = len(rows) - len(rows[:most])
    return text_table(header, rows[:most]) + f"\nand {unlisted} more, which --json lists" * bool(
        unlisted
    )
