"""A classifier's score on labelled images, or on its own examples, and the report of either."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np

from few_shot.checkpoints.loading import ModelSource
from few_shot.core import features
from few_shot.errors import FewShotError, some_of
from few_shot.eval.outputs import report_file
from few_shot.predict import holdout
from few_shot.predict.answers import Judge
from few_shot.predict.classifier import Classifier, as_classifier
from few_shot.predict.fitted import Fit
from few_shot.predict.names import as_text
from few_shot.predict.rows import NEAREST
from few_shot.predict.scores import TEST, Case, precision_and_recall, tally
from few_shot.predict.sources import Label, Labelled, LabelledSource, pair_up
from few_shot.predict.support import name_of, path_of, progress, thumbnail_of

log = logging.getLogger(__name__)

_SHOTS = (1, 2, 3, 5, 10, 20, 50, 100)
_DRAWS, _MOST_DRAWN = 10, 2_000  # The more examples a draw takes, the fewer draws are needed.
_MOST_QUERIES = 1_000

Queries = tuple[np.ndarray, np.ndarray]  # features [Q, ...], and their classes' columns [Q]


def evaluate_classifier(
    classifier: Classifier | ModelSource,
    images: LabelledSource | None = None,
    labels: Iterable[Label] | None = None,
    *,
    report: str | os.PathLike[str] | None = None,
    exact: bool = False,
) -> dict[str, Any]:
    """What `few-shot eval --json` prints for a fitted Classifier or its file.

    The test images are given as to `fit`. Without any, it is `leave_one_out`. `report` names an
    HTML file to write.
    """
    test = None if images is None else pair_up(images, labels, "test")
    return check_classifier(lambda: as_classifier(classifier), test, report, exact)


def check_classifier(
    load: Callable[[], Classifier],
    test: Labelled | None,
    report: str | os.PathLike[str] | None,
    exact: bool,
) -> dict[str, Any]:
    """`load` is called once the report is known to be writable."""
    if test and not test.sources:
        raise FewShotError("There are no test images. Give a folder of them for each class.")
    with nullcontext() if report is None else report_file(report) as partial:
        classifier = load()
        fit, queries = classifier._fitted(), None
        if test:
            score, cases, queries = _score_test(classifier._judge(), test)
        else:
            score, cases = holdout.score_left_out(fit, exact, verbose=True)
        if partial:
            partial.write_bytes(_page(fit, score, cases, test, queries, exact))
    return score


def _score_test(judge: Judge, test: Labelled) -> tuple[dict[str, Any], list[Case], Queries]:
    fit, wanted = judge.fit, judge.fit.own_labels(test.labels)
    foreign = sorted({str(x) for x, own in zip(test.labels, wanted, strict=True) if own is None})
    if foreign:
        rejects = judge.threshold is not None or judge.reject
        log.warning(
            'These test classes have no examples, so their right answer is "unknown": %s.%s',
            some_of(foreign, 10),
            "" if rejects else " Without --unknown they are all counted as mistakes.",
        )
    columns = {label: column for column, label in enumerate(fit.classes)}
    examples = {example.pixel_hash for example in fit.examples}
    spacing = len(wanted) // _MOST_QUERIES + 1
    cases, errors, copies, kept = [], [], [], []
    for index, result in enumerate(judge.each(progress(test.sources, "Testing"), NEAREST)):
        source, own = test.sources[index], wanted[index]
        if isinstance(result, FewShotError):
            log.error("%s", result)
            errors.append({"path": path_of(source), "error": as_text(str(result))})
            continue
        (query, answer), name = result, name_of(source) or f"test image {index + 1}"
        label = test.labels[index] if own is None else own
        cases.append(Case(name, path_of(source), label, answer, own is not None, source))
        copies += [name] * (query.pixel_hash in examples)
        if own is not None and index % spacing == 0:
            kept.append((query.features, columns[own]))
    if not cases:
        raise FewShotError("None of the test images could be read. Check their format.")
    if copies:
        log.warning(
            "Warning: %d test image(s) are also examples, which makes the score too high: %s.",
            len(copies),
            some_of(copies, 3),
        )
    unknown = {
        "threshold": judge.threshold,
        "known": sum(case.known for case in cases),
        "lost": sum(case.known and case.answer.rejected for case in cases),
        "classes": foreign,
        "foreign": sum(not case.known for case in cases),
        "caught": sum(not case.known and case.answer.rejected for case in cases),
    }
    extra = {"classes": precision_and_recall(cases, fit), "unknown": unknown, "errors": errors}
    queries = np.array([found for found, _ in kept]), np.array([column for _, column in kept])
    return tally(cases, fit, TEST) | extra, cases, queries


def _page(
    fit: Fit,
    score: dict[str, Any],
    cases: list[Case],
    test: Labelled | None,
    queries: Queries | None,
    exact: bool,
) -> bytes:
    from few_shot.report.classifier_page import render_page  # Matplotlib takes a while.

    left_out = None if test else cases
    if test and not holdout.why_not_scorable(fit):
        left_out = holdout.score_left_out(fit, exact, verbose=True)[1]
    misfiled = None if left_out is None else holdout.misfiled_in(left_out, fit)
    thumbnails = {example.name: example.thumbnail for example in fit.examples}

    def picture(case: Case) -> bytes:
        if case.source is None:
            return thumbnails[case.name]
        return thumbnail_of(case.source, fit.embedder.reader)

    return render_page(fit, score, cases, misfiled, growth(fit, queries), picture)


def growth(fit: Fit, queries: Queries | None) -> list[dict[str, float]]:
    """The accuracy on known classes with at most so many `examples` each, over seeded draws.

    Without `queries`, those are the examples that a draw leaves over.
    """
    if len(fit.classes) < 2 or not fit.examples or (queries and not len(queries[0])):
        return []
    found, labels, columns = fit.features(), fit.one_hot(), fit.columns()
    largest = max(fit.counts.values()) - (queries is None)
    ranks = np.arange(len(columns)) - np.searchsorted(columns, columns)
    random, points = np.random.default_rng(0), []
    for shots in sorted({min(each, largest) for each in _SHOTS}):
        accuracies, count = [], np.count_nonzero(ranks < shots)
        for _ in range(1 if count == len(ranks) else int(np.clip(_MOST_DRAWN // count, 1, _DRAWS))):
            shuffled = np.lexsort((random.random(len(columns)), columns))
            drawn, rest = np.sort(shuffled[ranks < shots]), shuffled[ranks >= shots]
            rest = random.permutation(rest)[:_MOST_QUERIES]
            asked, truth = queries or (found[rest], columns[rest])
            state = features.adapt(fit.learner, found[drawn], labels[drawn], fit.names)
            accuracies.append(
                np.mean(features.answers(fit.learner, state, asked).argmax(1) == truth)
            )
        spread = {"low": float(min(accuracies)), "high": float(max(accuracies))}
        points.append({"examples": shots, "accuracy": float(np.mean(accuracies)), **spread})
    return points
