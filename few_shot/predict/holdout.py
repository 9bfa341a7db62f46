"""How well a model tells a user's classes apart, judged from the examples alone."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from few_shot.checkpoints.loading import ModelSource
from few_shot.core import left_out
from few_shot.errors import FewShotError
from few_shot.predict.answers import Answer
from few_shot.predict.classifier import Classifier, as_classifier
from few_shot.predict.fitted import Fit
from few_shot.predict.rows import NEAREST
from few_shot.predict.scores import LEAVE_ONE_OUT, Case, mistakes_in, tally
from few_shot.predict.sources import Label, LabelledSource
from few_shot.predict.support import Example

log = logging.getLogger(__name__)

# For a head that must be fitted anew each time: how many fits it gets by default, and if asked.
MOST_FITS, MOST_EXACT_FITS = 200, 2_000
FOLDS = 10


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
    in ten groups, unless `exact`.
    """
    classifier = as_classifier(model)
    if images is not None:
        classifier = Classifier(classifier.model, invert=invert or classifier.invert)
        classifier.fit(images, labels)
    return score_left_out(classifier._fitted(), exact, verbose)[0]


def score_left_out(fit: Fit, exact: bool, verbose: bool) -> tuple[dict[str, Any], list[Case]]:
    if fault := why_not_scorable(fit):
        raise FewShotError(fault)
    scored = [index for index, each in enumerate(fit.examples) if fit.counts[each.label] > 1]
    _warn_of_copies(fit.examples)
    answers, protocol = _answers(fit, scored, exact, verbose)
    cases = [
        Case(each.name, each.path, each.label, Answer(fit.classes, answer))
        for each, answer in zip((fit.examples[index] for index in scored), answers, strict=True)
    ]
    # Only mistakes need their neighbours, which would cost S × S for all.
    wrong = [place for place, case in enumerate(cases) if not case.is_right]
    nearest = fit.nearest_others([scored[place] for place in wrong], NEAREST) if wrong else ()
    for place, near in zip(wrong, nearest, strict=True):
        score = max([0.0, *(each.similarity for each in near)])
        answer = cases[place].answer._replace(familiarity=score, nearest=near)
        cases[place] = cases[place]._replace(answer=answer)
    misfiled = [case.to_json() for case in misfiled_in(cases, fit)]
    own = {"classes": _by_class(fit, cases), "misfiled": misfiled}
    return tally(cases, fit, protocol) | own, cases


def why_not_scorable(fit: Fit) -> str | None:
    if len(fit.classes) < 2:
        return "Leaving examples out needs two or more classes. Score this one with --test DIR."
    if max(fit.counts.values(), default=0) < 2:
        return (
            "Every class has a single example, so none can be left out. Add a second one to each."
        )
    return None


def misfiled_in(cases: Sequence[Case], fit: Fit) -> list[Case]:
    """The mistakes whose nearest examples agree with the head on another class."""

    def agree(answer: Answer) -> bool:
        nearest = answer.nearest[: fit.counts[answer.closest]]
        return {each.example.label for each in nearest} == {answer.closest}

    return [case for case in mistakes_in(cases) if agree(case.answer)]


def _answers(fit: Fit, scored: list[int], exact: bool, verbose: bool) -> tuple[np.ndarray, str]:
    """Probabilities [len(scored), K], and the protocol's name."""
    task = left_out.Task(fit.learner, fit.features(), fit.one_hot(), fit.names)
    if (answers := task.at_once(scored, fit.state)) is not None:
        return answers, LEAVE_ONE_OUT
    if exact and len(scored) > MOST_EXACT_FITS:
        raise FewShotError(
            f"{fit.embedder.model.method.title} must be fitted anew for each example, and --exact "
            f"does that for at most {MOST_EXACT_FITS:,}, not {len(scored):,}. Leave --exact out, "
            "or use --method proto or ridge."
        )
    if exact or len(scored) <= MOST_FITS:
        return task.in_folds(scored, len(scored), verbose), LEAVE_ONE_OUT
    return task.in_folds(scored, FOLDS, verbose), f"{FOLDS}-fold"


def _by_class(fit: Fit, cases: Sequence[Case]) -> list[dict[str, Any]]:
    right = Counter(case.label for case in cases if case.is_right)
    return [
        {
            "label": label,
            "examples": (count := fit.counts[label]),
            "correct": right[label] if count > 1 else None,
            "accuracy": right[label] / count if count > 1 else None,
        }
        for label in fit.classes
    ]


def _warn_of_copies(examples: Sequence[Example]) -> None:
    first: dict[str, Example] = {}
    pairs = [
        (original, example)
        for example in examples
        if (original := first.setdefault(example.pixel_hash, example)) is not example
    ]
    if pairs:
        log.warning(
            "Warning: %d example(s) repeat another, which distorts the score; %r and %r are one "
            "such pair. Remove the copies.",
            len(pairs),
            *(example.path or example.name for example in pairs[0]),
        )
