"""From images to answers, all from one fit and under one set of rules."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from few_shot.core import features
from few_shot.datasets.decoding import ImageSource
from few_shot.errors import FewShotError
from few_shot.predict.familiarity import is_blank
from few_shot.predict.fitted import Fit, Neighbour
from few_shot.predict.rows import UNKNOWN, is_rejected
from few_shot.predict.sources import Label
from few_shot.predict.support import pixel_hash

log = logging.getLogger(__name__)

_MOST_JOINT_VALUES = 1 << 24


class Answer(NamedTuple):
    """What a classifier makes of one image.

    probabilities: [K], of `classes`. They sum to 1 even if the answer is "unknown".
    familiarity: from 0 to 1, or None if neither `unknown` nor `explain` asked for it.
    """

    classes: Sequence[Label]
    probabilities: np.ndarray
    rejected: bool = False
    familiarity: float | None = None
    nearest: Sequence[Neighbour] = ()

    @property
    def closest(self) -> Label:
        """The likeliest class, even if it was rejected."""
        return self.classes[int(self.probabilities.argmax())]

    @property
    def label(self) -> Label:
        return UNKNOWN if self.rejected else self.closest


class Query(NamedTuple):
    features: np.ndarray
    blank: bool
    pixel_hash: str


class Judge(NamedTuple):
    fit: Fit
    reject: float | None = None
    threshold: float | None = None
    transductive: bool = False

    def each(
        self, sources: Iterable[ImageSource], explain: int = 0
    ) -> Iterator[tuple[Query, Answer] | FewShotError]:
        """Unless transductive, it holds one batch at a time."""
        if self.transductive and self.fit.learner.expects_even_queries:
            log.warning(
                "With --transductive, %s expects about as many images of each class. If yours are "
                "uneven, some get a wrong label with a high probability: leave the flag out.",
                self.fit.embedder.model.method.title,
            )
        batches = self._batches(sources)
        for batch in [_joined(batches)] if self.transductive else batches:
            good = [each for each in batch if isinstance(each, Query)]
            answers = self._answers(good, explain) if good else []
            yield from _in_place_of_good(batch, zip(good, answers, strict=True))

    def _answers(self, queries: Sequence[Query], explain: int) -> list[Answer]:
        fit, found = self.fit, np.stack([query.features for query in queries])
        answers = [
            Answer(fit.classes, each, bool(is_rejected(each, self.reject)))
            for each in fit.probabilities(found, self.transductive)
        ]
        if self.threshold is None and not explain:
            return answers
        nearest = fit.nearest(found, max(explain, 1))
        for index, (answer, query, near) in enumerate(zip(answers, queries, nearest, strict=True)):
            is_nothing = not near or (query.blank and not fit.knows_blanks)
            score = 0.0 if is_nothing else max(near[0].similarity, 0.0)
            rejected = answer.rejected or score < (self.threshold or 0)
            answers[index] = Answer(*answer[:2], rejected, score, near[:explain])
        return answers

    def _batches(self, sources: Iterable[ImageSource]) -> Iterator[list[Query | FewShotError]]:
        reader = self.fit.embedder.reader
        size = features.batch_size(reader.settings.size)
        images = map(_read, reader.each(sources))
        while batch := list(islice(images, size)):
            queries: Iterable[Query] = ()
            if good := [image for image in batch if isinstance(image, np.ndarray)]:
                found = features.extract(self.fit.learner, good)
                queries = map(Query, found, is_blank(np.stack(good)), map(pixel_hash, good))
            yield _in_place_of_good(batch, queries)


def _in_place_of_good(batch: list[Any], new: Iterable[Any]) -> list[Any]:
    rest = iter(new)
    return [each if isinstance(each, FewShotError) else next(rest) for each in batch]


def _joined(batches: Iterator[list[Any]]) -> list[Any]:
    joined, values = [], 0
    for batch in batches:
        joined += batch
        values += sum(each.features.size for each in batch if isinstance(each, Query))
        if values > _MOST_JOINT_VALUES:
            raise FewShotError(
                f"--transductive holds all the images at once, and {len(joined):,} of these are "
                "too many. Give fewer at a time, or leave it out."
            )
    return joined


def _read(read: Callable[[], np.ndarray]) -> np.ndarray | FewShotError:
    try:
        return read()
    except FewShotError as error:
        return FewShotError(str(error))  # Without the traceback, which holds the decoded image.
