"""Whether a student is good enough: by its agreement with the teacher, or by its accuracy."""

import time
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from few_shot.datasets.examples import ExampleSources
from few_shot.distill.lesson import Lesson
from few_shot.embed.encoder import Encoder
from few_shot.images.sources import ImageSource
from few_shot.predict.classifier import Classifier
from few_shot.predict.scores import judged, wilson_interval
from few_shot.text import text_table

MOST_EXPECTED_LOSS, MOST_TESTED_LOSS = 0.045, 0.03


def checked(student: Classifier, lesson: Lesson) -> dict[str, Any]:
    """On the images that it did not learn from.

    The expected loss is the accuracy that it would lose if the teacher's probabilities were the
    truth. A disagreement costs little where the teacher was in doubt itself.
    """
    answers: Any = student.answer_each([lesson.sources[place] for place in lesson.checked])
    ours = np.array([x.column for x in answers])
    theirs, shares = lesson.answers[lesson.checked], lesson.targets[lesson.checked]
    is_known, rows = theirs >= 0, np.arange(len(ours))
    losses = shares[rows, theirs] - shares[rows, ours] * (ours >= 0)

    def agreement(chosen: np.ndarray) -> dict[str, int]:
        return {"checked": int(chosen.sum()), "agreed": int((ours == theirs)[chosen].sum())}

    total, labels = agreement(is_known), student.gallery_.labels
    return {
        "checked": total["checked"],
        "agreement": total["agreed"] / total["checked"],
        "interval95": wilson_interval(total["agreed"], total["checked"]),
        "expected_loss": float(losses[is_known].mean()),
        "classes": [{"label": x, **agreement(theirs == at)} for at, x in enumerate(labels)],
        "unknown": agreement(~is_known),
    }


def accuracy_of(classifier: Classifier, test: ExampleSources) -> dict[str, Any]:
    cases = judged(classifier.predictor(), test).cases  # type: ignore[arg-type]
    right = sum(case.is_right for case in cases)
    interval = wilson_interval(right, len(cases))
    return {"accuracy": right / len(cases), "interval95": interval, "tested": len(cases)}


def milliseconds_of(encoder: Encoder, sources: Sequence[ImageSource]) -> float:
    """From a file to its features, which is nearly all of the work."""
    encoder = copy(encoder)
    encoder.cache = False
    encoder.all(sources[:1])
    start = time.perf_counter()
    encoder.all(sources)
    return 1000 * (time.perf_counter() - start) / len(sources)


def shortfall(student: Mapping[str, Any], teacher: Mapping[str, Any]) -> float:
    """By how much it misses the bar. With test images, only they count."""
    if student["test"]:
        return teacher["test"]["accuracy"] - student["test"]["accuracy"] - MOST_TESTED_LOSS
    return student["expected_loss"] - MOST_EXPECTED_LOSS


def describe(result: Mapping[str, Any]) -> str:
    teacher, best = result["teacher"], result["student"]

    def cells(each: Mapping[str, Any]) -> list[str]:
        own = ["teacher", "", "", ""]
        if each is not teacher:
            name = f"{each['network']}, {each['image_size']} px"
            figures = f"{each['agreement']:.1%}", f"{100 * each['expected_loss']:.1f} points"
            own = [name, f"{each['megabytes']:.1f}", *figures]
        tested = [f"{each['test']['accuracy']:.1%}"] if each["test"] else []
        return [*own[:2], f"{each['milliseconds']:.1f}", *own[2:], *tested]

    header = ["model", "MB", "ms an image", "agreement", "expected loss"]
    header += ["test accuracy"] * bool(teacher["test"])
    classes = [*best["classes"], {"label": "unknown", **best["unknown"]}]
    by_class = [(x["label"], f"{x['agreed']}/{x['checked']}") for x in classes if x["checked"]]
    meaning = (
        f"Agreement is with the teacher, on {best['checked']} images that no student learnt from. "
        "It is not accuracy: where they differ, the student may be right.\nThe expected loss is "
        "what a student would lose if the teacher's probabilities were the truth."
    )
    if best["unknown"]["checked"]:
        meaning += "\nThe row unknown counts the images that the teacher gave no class."
    if teacher["test"]:
        meaning += f"\nAccuracy is on {teacher['test']['tested']} test images."
    table = text_table(header, map(cells, [teacher, *result["students"]]))
    return "\n\n".join(
        [table, meaning, text_table(("class", "agreement"), by_class), _verdict(result)]
    )


def _verdict(result: Mapping[str, Any]) -> str:
    best = result["student"]
    name = f"{best['network']} at {best['image_size']} px"
    if result["passed"]:
        return f"Wrote {result['file']}: {name}."
    bar = f"an expected loss of {100 * MOST_EXPECTED_LOSS:g} points"
    bar = f"{100 * MOST_TESTED_LOSS:g} points under the teacher's accuracy" if best["test"] else bar
    weakest = sorted(best["classes"], key=lambda x: (x["agreed"] + 1) / (x["checked"] + 2))[:3]
    lines = [
        f"No student is good enough: the limit is {bar}. What may help:",
        f"- more images in the pile, most of all of {', '.join(str(x['label']) for x in weakest)}",
        "- more --epochs, or a larger student, such as --student large --image-size 224",
        "- more examples, if the teacher is often wrong itself",
        *["- labelled images as --test DIR, which can show that a student is right"]
        * (not best["test"]),
    ]
    if result["file"]:
        return "\n".join([*lines, f"Wrote {result['file']} all the same: {name}."])
    return "\n".join([*lines, f"Nothing was written. With --force, it writes {name} at once."])
