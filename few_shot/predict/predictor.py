"""From images to answers, all from one gallery and under one rule."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from few_shot.core import features
from few_shot.embed.embedding import Embedding
from few_shot.errors import FewShotError
from few_shot.gallery.example import Example
from few_shot.gallery.gallery import Gallery
from few_shot.gallery.similarity import for_views
from few_shot.images.sources import ImageSource
from few_shot.predict import heads
from few_shot.predict.answers import Answer
from few_shot.predict.pile import informed
from few_shot.predict.unknown import BACKGROUND_MARGIN, Rule, strictness_of

log = logging.getLogger(__name__)

_MOST_JOINT_VALUES, _MOST_PILE_VALUES = 1 << 24, 1 << 28
_QUERIES_AT_ONCE = 32  # A large gallery is read once for them all.
# An example overrules the head, wholly and then not at all, as the way to it grows from the first
# of these shares of the way to any other class's example to the second.
_OVERRULING = 0.4, 0.6
_SAME = 1e-4  # Distances below this are rounding.


class Predictor(NamedTuple):
    gallery: Gallery
    rule: Rule = Rule()
    transductive: bool = False

    @property
    def threshold(self) -> float | None:
        return self.rule.threshold

    def each(
        self, sources: Iterable[ImageSource], explain: int = 0
    ) -> Iterator[tuple[Embedding, Answer] | FewShotError]:
        """Unless transductive, it holds one batch at a time."""
        encoder = self.gallery.encoder
        size = features.batch_size(encoder.learner, encoder.settings.size)
        size = max(size, _QUERIES_AT_ONCE) if len(self.gallery.blocks) > 1 else size
        found = encoder.each(sources)
        most = _MOST_JOINT_VALUES if encoder.learner.sees_other_queries else _MOST_PILE_VALUES
        while batch := _all_of(found, most) if self.transductive else [*islice(found, size)]:
            good = [each for each in batch if isinstance(each, Embedding)]
            results = zip(good, self.answers(good, explain), strict=True)
            yield from (x if isinstance(x, FewShotError) else next(results) for x in batch)

    def answers(self, images: Sequence[Embedding | Example], explain: int = 0) -> list[Answer]:
        """`explain` is the number of nearest examples that each answer names."""
        gallery, answers = self.gallery, []
        joint = self._joint_probabilities(images) if images and self.transductive else None
        for start in range(0, len(images), _QUERIES_AT_ONCE * 8):
            batch = images[start : start + _QUERIES_AT_ONCE * 8]
            found = np.stack([each.features for each in batch])
            queries = gallery.directions(found)
            rows = np.stack([*gallery.similarities(queries)])
            shares = (
                heads.probabilities(gallery, found, rows)
                if joint is None
                else joint[start:][: len(batch)]
            )
            nearest = stricter(rows, strictness_of(gallery)).max(1, initial=0)
            scores = familiarity(nearest, queries, background_of(gallery, queries.shape[1]))
            for image, own, row, score in zip(
                batch, overruled(gallery, shares, rows), rows, scores, strict=True
            ):
                # A class that has only its name has no example to be near to.
                score = score if gallery.labels[own.argmax()] in gallery.counts else 1
                score = 0.0 if image.blank and not gallery.knows_blanks else float(score)
                rejected = self.rule.rejects(own, score)
                answers.append(
                    Answer(gallery.labels, own, rejected, score, gallery.nearest(row, explain))
                )
        return answers

    def _joint_probabilities(self, images: Sequence[Embedding | Example]) -> np.ndarray:
        if len(self.gallery.labels) == 1:
            return np.ones((len(images), 1), np.float32)
        if not (learner := self.gallery.encoder.learner).sees_other_queries:
            return self._informed_by_pile(images)
        found = np.stack([each.features for each in images])
        if learner.expects_even_queries:
            log.warning(
                "With --transductive, %s expects about as many images of each class.",
                self.gallery.encoder.model.method.title,
            )
        return features.joint_answers(learner, *heads.task_of(self.gallery)[:2], found)

    def _informed_by_pile(self, images: Sequence[Embedding | Example]) -> np.ndarray:
        """Foreign images take no part, and copies count once."""
        gallery, alone = self.gallery, Predictor(self.gallery, Rule(self.threshold)).answers(images)
        shares = np.stack([answer.probabilities for answer in alone])
        known = {x.pixel_hash: at for at, x in enumerate(images) if not alone[at].rejected}
        places = [*known.values()]
        queries, examples = map(
            gallery.encoder.each_vector, ([images[x] for x in places], gallery.rows)
        )
        shares[places] = informed(shares[places], queries, examples, gallery.columns)
        return shares[[known.get(each.pixel_hash, at) for at, each in enumerate(images)]]


def background_of(gallery: Gallery, size: int) -> np.ndarray:
    """[size], or zeros."""
    return for_views(gallery.scale.background, size)


def stricter(similarities: Any, strictness: Any) -> Any:
    """Arrays or tensors: [Q,S], and what `strictness_of` gave."""
    return similarities if strictness is None else 1 - (1 - similarities) * strictness


def familiarity(nearest: Any, queries: Any, background: Any) -> Any:
    """Arrays or tensors: the highest similarities [Q], and the directions [Q,F] and [F]."""
    lead = nearest - (queries * background).sum(-1) + BACKGROUND_MARGIN
    return nearest.clip(0, 1) * (lead * 100).clip(0, 1)


def overruled(gallery: Gallery, shares: np.ndarray, similarities: np.ndarray) -> np.ndarray:
    """Probabilities [Q,K], after `leaning`. The similarities are [Q,S]."""
    if len(gallery.counts) < 2:
        return shares
    columns = gallery.columns[similarities.argmax(1)]
    others = np.where(gallery.columns == columns[:, None], -1, similarities).max(1, keepdims=True)
    own = (columns[:, None] == np.arange(shares.shape[1])).astype(shares.dtype)
    return leaning(
        shares, shares.max(1, keepdims=True), own, similarities.max(1, keepdims=True), others
    )


def leaning(shares: Any, highest: Any, own: Any, nearest: Any, other: Any) -> Any:
    """Arrays or tensors. An example, and a close likeness of it, gets the example's class.

    shares: the head's probabilities [Q,K], and `highest` [Q,1] their maximum.
    own: one-hot [Q,K], the class of the nearest example, whose similarity is `nearest` [Q,1].
    other: [Q,1], the highest similarity to an example of another class.
    """
    ratio = ((1 + _SAME) - nearest) / ((1 + _SAME) - other)
    closeness = ((_OVERRULING[1] - ratio) * (1 / (_OVERRULING[1] - _OVERRULING[0]))).clip(0, 1)
    dissent = ((highest - (shares * own).sum(-1)[:, None]) * 20).clip(0, 1)  # 0 if the head agrees.
    return shares + (own - shares) * (closeness * dissent)


def _all_of(found: Iterator[Any], most: int) -> list[Any]:
    joined, values = [], 0
    for each in found:
        joined.append(each)
        values += each.features.size if isinstance(each, Embedding) else 0
        if values > most:
            raise FewShotError(
                f"--transductive holds all the images at once, and {len(joined):,} of these are "
                "too many. Give fewer at a time, or leave it out."
            )
    return joined
