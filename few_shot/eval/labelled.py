"""A classifier's score on labelled images, or on its own examples, and the report of either."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from few_shot.checkpoints.loading import ModelSource
from few_shot.core import features
from few_shot.datasets.examples import ExampleSources, LabelledSource, pair_up
from few_shot.datasets.labels import Label
from few_shot.errors import FewShotError, some_of
from few_shot.eval.outputs import report_file
from few_shot.gallery.gallery import Gallery
from few_shot.predict import heads, holdout
from few_shot.predict.classifier import Classifier, as_classifier
from few_shot.predict.defects import scores as inspection
from few_shot.predict.defects.inspector import Inspector
from few_shot.predict.predictor import Predictor
from few_shot.predict.scores import TEST, Case, judged, precision_and_recall, tally
from few_shot.report import inspection_page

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
    test: ExampleSources | None,
    report: str | os.PathLike[str] | None,
    exact: bool,
) -> dict[str, Any]:
    """`load` is called once the report is known to be writable."""
    if test and not test.sources:
        raise FewShotError("There are no test images. Give a folder of them for each class.")
    with nullcontext() if report is None else report_file(report) as partial:
        classifier = load()
        gallery, queries = classifier.gallery_, None
        predictor = classifier.predictor() if test or classifier.model.inspects else None
        if isinstance(predictor, Inspector):
            return _inspect(predictor, test, partial)
        if test and predictor:
            score, cases, queries = _score_test(predictor, test)
        else:
            score, cases = holdout.score_left_out(gallery, exact, verbose=True)
        if partial:
            partial.write_bytes(_page(gallery, score, cases, test, queries, exact))
    return score


def _inspect(
    inspector: Inspector, test: ExampleSources | None, report: Path | None
) -> dict[str, Any]:
    if not test:
        if report:
            raise FewShotError("The report of an inspection needs test images. Give --test DIR.")
        return inspection.of_examples(inspector)
    found = inspection.inspected(inspector, test)
    for each in found.errors:
        log.error("%s", each["error"])
    score = inspection.tally(inspector, found)
    if report:
        report.write_bytes(inspection_page.render_page(inspector, score, found.cases))
    return score


def _score_test(
    predictor: Predictor, test: ExampleSources
) -> tuple[dict[str, Any], list[Case], Queries]:
    gallery, (cases, errors, copies, kept) = predictor.gallery, judged(predictor, test)
    for each in errors:
        log.error("%s", each["error"])
    if foreign := sorted({str(case.label) for case in cases if not case.known}):
        log.info(
            'These test classes have no examples, so their right answer is "unknown": %s.',
            some_of(foreign, 10),
        )
    unknown = {
        "threshold": predictor.rule.threshold,
        "known": sum(case.known for case in cases),
        "lost": sum(case.known and case.answer.rejected for case in cases),
        "classes": foreign,
        "foreign": sum(not case.known for case in cases),
        "caught": sum(not case.known and case.answer.rejected for case in cases),
    }
    extra = {"classes": precision_and_recall(cases, gallery), "unknown": unknown}
    columns = {label: column for column, label in enumerate(gallery.labels)}
    asked = [case for case in cases if case.known and case.place in kept]
    queries = np.array([kept[x.place] for x in asked]), np.array([columns[x.label] for x in asked])
    score = tally(cases, gallery, TEST) | extra | {"errors": errors, "copies": len(copies)}
    return score, cases, queries


def _page(
    gallery: Gallery,
    score: dict[str, Any],
    cases: list[Case],
    test: ExampleSources | None,
    queries: Queries | None,
    exact: bool,
) -> bytes:
    from few_shot.report.classifier_page import render_page  # Matplotlib takes a while.

    left_out = None if test else cases
    if test and not holdout.why_not_scorable(gallery):
        left_out = holdout.score_left_out(gallery, exact, verbose=True)[1]
    misfiled = None if left_out is None else holdout.misfiled_in(left_out, gallery)
    thumbnails = {example.name: example.thumbnail for example in gallery.examples}

    def picture(case: Case) -> bytes:
        if case.source is None:
            return thumbnails[case.name]
        return gallery.encoder.picture(case.source)

    return render_page(gallery, score, cases, misfiled, growth(gallery, queries), picture)


def growth(gallery: Gallery, queries: Queries | None) -> list[dict[str, float]]:
    """The accuracy on known classes with at most so many `examples` each, over seeded draws.

    Without `queries`, those are the examples that a draw leaves over.
    """
    if len(gallery.labels) < 2 or not gallery.examples or (queries and not len(queries[0])):
        return []
    if heads.is_shortlisted(gallery):
        return []
    found, labels, names = heads.task_of(gallery)
    columns, learner = labels.argmax(1), gallery.encoder.learner
    largest = max(gallery.counts.values()) - (queries is None)
    ranks = np.arange(len(columns)) - np.searchsorted(columns, columns)
    random, points = np.random.default_rng(0), []
    for shots in sorted({min(each, largest) for each in _SHOTS}):
        accuracies, count = [], np.count_nonzero(ranks < shots)
        for _ in range(1 if count == len(ranks) else int(np.clip(_MOST_DRAWN // count, 1, _DRAWS))):
            shuffled = np.lexsort((random.random(len(columns)), columns))
            drawn, rest = np.sort(shuffled[ranks < shots]), shuffled[ranks >= shots]
            rest = random.permutation(rest)[:_MOST_QUERIES]
            asked, truth = queries or (found[rest], columns[rest])
            state = features.adapt(learner, found[drawn], labels[drawn], names)
            accuracies.append(np.mean(features.answers(learner, state, asked).argmax(1) == truth))
        spread = {"low": float(min(accuracies)), "high": float(max(accuracies))}
        points.append({"examples": shots, "accuracy": float(np.mean(accuracies)), **spread})
    return points
