"""What the teacher says of its examples and of the pile, and which images check a student."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from few_shot.cache import key_of
from few_shot.datasets.queries import rereadable
from few_shot.embed.encoder import progress
from few_shot.errors import FewShotError
from few_shot.gallery.copies import CopyFinder, sketched
from few_shot.gallery.learning import source_of
from few_shot.images.sources import ImageSource
from few_shot.predict.layouts import held_out
from few_shot.predict.pile import pile_space
from few_shot.predict.predictor import Predictor

log = logging.getLogger(__name__)

LEAST_CHECKED, MOST_IMAGES = 30, 50_000

_CHECKED_SHARE, _MOST_CHECKED = 0.2, 500
_AXES = 64


class Lesson(NamedTuple):
    """Of N images: the teacher's examples, and then the pile. There are K classes.

    answers: [N], the column that the teacher gives each on its own, or -1 for "unknown".
    targets: [N,K], its probabilities once the pile has informed them. They are even for "unknown".
    directions: [N,D], its features, which say more of an image than its class does.
    trained, checked: the places of the images to learn from, and of those that are kept back.
    """

    sources: list[ImageSource]
    examples: int
    answers: np.ndarray
    targets: np.ndarray
    directions: np.ndarray
    trained: np.ndarray
    checked: np.ndarray
    key: str  # the same only for the same images and answers


class Pile(NamedTuple):
    """With each image's features under the teacher, if those are at hand."""

    sources: Sequence[ImageSource]
    images: Sequence[Any] = ()


def lesson_of(teacher: Predictor, pile: Pile, test: Sequence[ImageSource]) -> Lesson:
    """The `test` images are left out, should the pile have them too."""
    gallery, ways = teacher.gallery, len(teacher.gallery.labels)
    encoder, count = gallery.encoder, len(gallery.rows)
    require_pile(len(sources := [*map(rereadable, pile.sources)]))
    seen: dict[str, Any] = {x.pixel_hash: None for x in gallery.rows}
    seen |= {x.pixel_hash: None for x in encoder.all(test)}
    found = progress(pile.images or encoder.each(sources), "Asking the teacher", len(sources))
    for source, image in zip(sources, found, strict=True):
        if isinstance(image, FewShotError):
            log.warning("%s It is left out.", image)
        else:
            seen.setdefault(image.pixel_hash, (source, image))
    require_pile(len(kept := [each for each in seen.values() if each]))
    sources, images = [*map(source_of, gallery.rows), *(x for x, _ in kept)], [x for _, x in kept]
    alone, together = (teacher._replace(transductive=x).answers(images) for x in (False, True))
    answers = np.r_[gallery.columns, [x.column for x in alone]]
    targets = np.vstack([np.eye(ways)[gallery.columns], [x.probabilities for x in together]])
    targets[answers < 0] = 1 / ways
    vectors = encoder.each_vector([*gallery.rows, *images])
    groups = CopyFinder(
        sketched(vectors, gallery.scale), lambda x: encoder.picture(sources[x])
    ).groups()
    free = np.flatnonzero(~np.isin(groups, groups[:count]))  # A copy of an example proves nothing.
    known = int((answers[free] >= 0).sum())
    require_pile(known)
    share = np.clip(_CHECKED_SHARE, 1.2 * LEAST_CHECKED / known, _MOST_CHECKED / known)
    checked = free[held_out(answers[free].tolist(), groups[free].tolist(), float(share))]
    trained = np.setdiff1d(np.arange(len(answers)), checked)
    key = key_of(
        [x.pixel_hash for x in (*gallery.rows, *images)], answers.tolist(), encoder.signature
    )
    directions = pile_space(vectors, _AXES)
    return Lesson(sources, count, answers, targets.astype("f"), directions, trained, checked, key)


def require_pile(count: int) -> None:
    if count < 2 * LEAST_CHECKED:
        raise FewShotError(
            f"The pile has {count} different image(s) of the classifier's classes. A student needs "
            f"{2 * LEAST_CHECKED} to learn from and be checked on, and does better with twenty or "
            "more for each class. Give more."
        )
    if count > MOST_IMAGES:
        raise FewShotError(f"A pile has at most {MOST_IMAGES:,} images here. Give a sample.")
