"""How well a model tells a user's classes apart, judged from the examples alone."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from few_shot.checkpoints.loading import ModelSource
from few_shot.core import left_out
from few_shot.datasets.examples import LabelledSource
from few_shot.datasets.labels import Label
from few_shot.errors import FewShotError
from few_shot.gallery.copies import CopyFinder
from few_shot.gallery.example import Example
from few_shot.gallery.gallery import Gallery
from few_shot.predict import heads
from few_shot.predict.answers import NEAREST, Answer
from few_shot.predict.classifier import Classifier, as_classifier
from few_shot.predict.predictor import Predictor, overruled
from few_shot.predict.scores import LEAVE_ONE_OUT, Case, mistakes_in, tally

# For a head that must be fitted anew each time: how many fits it gets by default, and if asked.
MOST_FITS, MOST_EXACT_FITS = 200, 2_000
FOLDS, HELD_OUT = 10, "held-out"
# Past the first, only a sample is scored. Its probabilities are at most so many numbers.
_MOST_AT_ONCE, _MOST_HELD_OUT, _MOST_VALUES = 3_000, 1_000, 1 << 24


def leave_one_out(
    model: ModelSource | Classifier,
    images: LabelledSource | None = None,
    labels: Iterable[Label] | None = None,
    *,
    invert: bool = False,
    verbose: bool = False,
    exact: bool = False,
) -> dict[str, Any]:
    """Label each example as a `Classifier` would that was fitted on all the others.

    Give a fitted Classifier or its file, or else the arguments of `Classifier` and its `fit`.
    `verbose` shows progress. The result is plain JSON. A class with a single example competes for
    the others, but is not scored itself. Past 200 examples, a head with no shortcut leaves them out
    in ten groups, and past 3,000 only a sample is scored, unless `exact`.
    """
    classifier = as_classifier(model)
    if images is not None:
        classifier = Classifier(classifier.model, invert=invert or classifier.invert)
        classifier.fit(images, labels)
    return score_left_out(classifier.gallery_, exact, verbose)[0]


def score_left_out(
    gallery: Gallery, exact: bool, verbose: bool
) -> tuple[dict[str, Any], list[Case]]:
    if fault := why_not_scorable(gallery):
        raise FewShotError(fault)
    is_large = len(gallery.rows) > _MOST_AT_ONCE or heads.is_shortlisted(gallery)
    whole, gallery = gallery, _without_copies(gallery, only_exact=is_large)
    if fault := why_not_scorable(gallery):
        raise FewShotError(f"{fault} Copies of one image count as one.")
    if is_large and not exact:
        cases, protocol = _held_out(gallery), HELD_OUT
    else:
        cases, protocol = _left_out(gallery, exact, verbose)
    own = {
        "classes": _by_class(gallery, cases),
        "misfiled": [case.to_json() for case in misfiled_in(cases, gallery)],
        "copies": len(whole.rows) - len(gallery.rows),
    }
    return tally(cases, gallery, protocol) | own, cases


def _without_copies(gallery: Gallery, only_exact: bool) -> Gallery:
    """A copy would answer for its twin."""
    examples = gallery.examples
    groups = [example.pixel_hash for example in examples]
    if not only_exact:
        found = gallery.directions(np.stack([example.features for example in examples]))
        groups = CopyFinder(found, lambda index: examples[index].thumbnail).groups().tolist()
    firsts: dict[Any, Example] = {}
    return gallery.remove(
        each
        for each, group in zip(examples, groups, strict=True)
        if firsts.setdefault((group, each.label), each) is not each
        or firsts.setdefault((each.pixel_hash, each.label), each) is not each
    )


def _held_out(gallery: Gallery) -> list[Case]:
    """A sample, of at most one in five of a class's examples or a single one, left out together."""
    room = {label: max(count // 5, count > 1) for label, count in gallery.counts.items()}
    sample: list[Example] = []
    for example in sorted(gallery.rows, key=lambda each: each.pixel_hash):
        if room[example.label] and len(sample) < min(_MOST_HELD_OUT, _MOST_VALUES // len(room)):
            room[example.label] -= 1
            sample.append(example)
    answers = Predictor(gallery.remove(sample)).answers(sample, NEAREST)
    return [
        Case(x.name, x.path, x.label, answer) for x, answer in zip(sample, answers, strict=True)
    ]


def _left_out(gallery: Gallery, exact: bool, verbose: bool) -> tuple[list[Case], str]:
    scored = [index for index, x in enumerate(gallery.examples) if gallery.counts[x.label] > 1]
    task = left_out.Task(gallery.encoder.learner, *heads.task_of(gallery))
    shares, protocol = _answers(gallery, task, scored, exact, verbose)
    places, cases = {example.id: place for place, example in enumerate(gallery.rows)}, []
    rows = gallery.similarities(gallery.directions(task.found[scored]))
    for index, own, row in zip(scored, shares, rows, strict=True):
        example = gallery.examples[index]
        row[places[example.id]] = -np.inf
        own, near = overruled(gallery, own[None], row[None])[0], gallery.nearest(row, NEAREST)
        answer = Answer(gallery.labels, own, False, max(near[0].similarity, 0), near)
        cases.append(Case(example.name, example.path, example.label, answer))
    return cases, protocol


def why_not_scorable(gallery: Gallery) -> str | None:
    if gallery.encoder.model.inspects:
        return "An inspection's examples set its threshold, and cannot test it. Give test images."
    if len(gallery.labels) < 2:
        return "Leaving examples out needs two or more classes. Score this one with --test DIR."
    if max(gallery.counts.values(), default=0) < 2:
        return (
            "Every class has a single example, so none can be left out. Add a second one to each."
        )
    return None


def misfiled_in(cases: Sequence[Case], gallery: Gallery) -> list[Case]:
    """The mistakes whose nearest examples agree with the head on another class."""

    def agree(answer: Answer) -> bool:
        nearest = answer.nearest[: gallery.counts[answer.closest]]
        return {each.example.label for each in nearest} == {answer.closest}

    return [case for case in mistakes_in(cases) if agree(case.answer)]


def _answers(
    gallery: Gallery, task: left_out.Task, scored: list[int], exact: bool, verbose: bool
) -> tuple[np.ndarray, str]:
    """Probabilities [len(scored), K], and the protocol's name."""
    if (answers := task.at_once(scored, partial(heads.state_of, gallery))) is not None:
        return answers, LEAVE_ONE_OUT
    if exact and len(scored) > MOST_EXACT_FITS:
        raise FewShotError(
            f"{gallery.encoder.model.method.title} must be fitted anew for each example, and "
            f"--exact does that for at most {MOST_EXACT_FITS:,}, not {len(scored):,}. Leave "
            "--exact out, or use --method proto or ridge."
        )
    if exact or len(scored) <= MOST_FITS:
        return task.in_folds(scored, len(scored), verbose), LEAVE_ONE_OUT
    return task.in_folds(scored, FOLDS, verbose), f"{FOLDS}-fold"


def _by_class(gallery: Gallery, cases: Sequence[Case]) -> list[dict[str, Any]]:
    right, scored = Counter(x.label for x in cases if x.is_right), Counter(x.label for x in cases)
    return [
        {
            "label": label,
            "examples": gallery.counts[label],
            "scored": scored[label],
            "correct": right[label] if scored[label] else None,
            "accuracy": right[label] / scored[label] if scored[label] else None,
        }
        for label in gallery.labels
    ]
