"""When the answer is "unknown": the one rule, and the thresholds that the examples give for it."""

import math
from collections.abc import Sequence
from itertools import compress
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from few_shot.errors import FewShotError

if TYPE_CHECKING:
    from few_shot.gallery.example import Example
    from few_shot.gallery.gallery import Gallery

UNKNOWN, UNKNOWN_RATE = "unknown", 0.05
# A model of drawings knows no image that is this much nearer to photos than to any example.
BACKGROUND_MARGIN = 0.1

# A familiarity of 0, as of a blank page, is always unknown, and that of an example never is.
_THRESHOLDS = 1e-6, 1 - 1e-4
_LEAST_SPREAD = 0.15  # Of the mean distance. A few scores may agree by chance.
# A plainly foreign image has under this share of the examples' low familiarity to each other,
# which is a standard deviation below their mean.
_FOREIGN_SHARE = 0.8
_FOREIGN_SHARE_OF_DRAWINGS = 0.45  # Of their median. Their background catches the rest.
# That is kept within these shares of the model's usual similarity within a class.
_FOREIGN_BOUNDS, _FOREIGN_BOUNDS_OF_DRAWINGS = (0.33, 0.8), (0.15, 0.8)
_LEAST_UPPER_BOUND = 0.35  # Unrelated photos come this near in a weak model, whose usual is lower.
# For a model that brings no centre: the bound, and the rates, among all examples and across
# classes, that may raise the threshold past it.
_MOST_WITHOUT_CENTRE, _FOREIGN_RATE, _ACROSS_RATE = 0.18, 0.004, 0.05
_STRAY_SHARE, _STRAY_DISTANCE = 0.5, 1.4  # Of its class's usual familiarity, and distance.
# The usual distance within a class of strange examples has these bounds, and reaches so far.
_STRANGE_GAPS, _STRANGE_REACH = (0.12, 0.3), 2.0
_LONE_RATE, _LONE_ENOUGH = 4, 12
_MOST_SCORED, _MOST_SCORED_A_CLASS = 1500, 64


class Rule(NamedTuple):
    """An image is unknown below this familiarity, or if no class has the probability `reject`."""

    threshold: float | None = None
    reject: float | None = None

    def rejects(self, probabilities: np.ndarray, familiarity: float = 1.0) -> bool:
        """In float64, so that it agrees with the numbers that are printed."""
        is_far = float(familiarity) < (self.threshold or 0)
        return is_far or float(probabilities.max()) < (self.reject or 0)


def unknown_label(labels: Sequence[Any]) -> Any:
    """Among numbers a number, since scikit-learn's scorers take no mixture. `labels` are sorted."""
    if not labels or isinstance(labels[0], str):
        return UNKNOWN
    return labels[0] - 1 if labels[0] <= -1 else -1.0 if isinstance(labels[0], float) else -1


def threshold_of(gallery: "Gallery", unknown: bool | None, rate: float) -> float | None:
    """By default, the familiarity of a plainly foreign image; with `unknown`, that of `rate`."""
    if unknown is None:
        return _clipped(_foreign_threshold(gallery) if gallery.rows else 0)
    return _clipped(_threshold_at(gallery, rate)) if unknown else None


def strays_of(gallery: "Gallery") -> "list[Example]":
    """The examples that are unlike all the others, while those of their classes are alike."""
    scores = _scores(gallery)
    return [*compress(scores.examples, scores.is_stray)]


def strictness_of(gallery: "Gallery") -> np.ndarray | None:
    """[S]: how many times the distance from each example counts, unless that is once for all.

    To a model, all the images that it knows nothing of look somewhat alike. So an example among
    them vouches only for images that are nearly as close as the others of its class.
    """

    def compute() -> np.ndarray | None:
        are_strange = gallery.encoder.learner.are_strange(x.features for x in gallery.rows)
        if not len(strange := np.flatnonzero(are_strange)):
            return None
        factors = np.ones(len(gallery.rows), np.float32)
        for column in np.unique(gallery.columns[strange]):
            members = strange[gallery.columns[strange] == column]
            some = [gallery.rows[at] for at in members[:_MOST_SCORED_A_CLASS]]
            gap = np.clip(np.median(1 - _nearest_among(gallery, some)), *_STRANGE_GAPS)
            factors[members] = (1 - _MOST_WITHOUT_CENTRE) / (_STRANGE_REACH * gap)
        return factors

    return gallery.remember("strictness", compute)


class _Scores(NamedTuple):
    """Of distinct examples: each one's familiarity to the others."""

    examples: "list[Example]"
    values: np.ndarray
    is_lone: np.ndarray  # whether it is its class's only image
    is_stray: np.ndarray


def _scores(gallery: "Gallery") -> _Scores:
    def compute() -> _Scores:
        examples = _sample(gallery)
        if len(examples) < 2:
            return _Scores(examples, np.zeros(0), np.ones(0, bool), np.zeros(0, bool))
        values = _nearest_among(gallery, examples).clip(max=1).astype(float)
        _, classes, sizes = np.unique([x.label for x in examples], False, True, True)
        usual = np.full(len(values), np.median(values))
        for place in np.flatnonzero(sizes > 2):
            usual[classes == place] = np.median(values[classes == place])
        is_far = (values < _STRAY_SHARE * usual) & (1 - values > _STRAY_DISTANCE * (1 - usual))
        return _Scores(examples, values, sizes[classes] == 1, is_far & (sizes[classes] > 1))

    return gallery.remember("scores", compute)


def _nearest_among(
    gallery: "Gallery", examples: "Sequence[Example]", groups: np.ndarray | None = None
) -> np.ndarray:
    """[N]: each one's similarity to the nearest other, of another of `groups` [N]; else -1."""
    found = gallery.directions(np.stack([example.features for example in examples]))
    np.fill_diagonal(similarities := found @ found.T, -1)
    if groups is not None:
        similarities[groups[:, None] == groups] = -1
    return similarities.max(1)


def _sample(gallery: "Gallery") -> "list[Example]":
    """Chosen by their pixels, so that the order of the edits does not matter. Copies count once."""
    hashes = np.array([example.pixel_hash for example in gallery.rows], "S16")
    order = np.lexsort((gallery.columns, hashes))
    order = order[np.unique(hashes[order], return_index=True)[1]]
    if (
        len(order) > _MOST_SCORED
    ):  # Class by class, since a neighbour within its class must be there.
        _, firsts, classes = np.unique(
            gallery.columns[order], return_index=True, return_inverse=True
        )
        turns = firsts[classes]
        order, turns = order[np.argsort(turns, kind="stable")], np.sort(turns)
        most = max(_MOST_SCORED_A_CLASS, _MOST_SCORED // len(firsts))
        order = order[np.arange(len(order)) - np.searchsorted(turns, turns) < most][:_MOST_SCORED]
    return [gallery.rows[index] for index in order]


def _foreign_threshold(gallery: "Gallery") -> float:
    scores, scale = _scores(gallery), gallery.scale
    values = scores.values[~scores.is_stray]
    if not len(values):
        own = 0.0
    elif len(scale.background):
        own = _FOREIGN_SHARE_OF_DRAWINGS * float(np.median(values))
    else:
        trust = 1 - (len(values) + 1) ** -0.5  # A few examples may be alike by chance.
        own = _FOREIGN_SHARE * trust * float(values.mean() - values.std())
    if not (len(scale.centre) and scale.levels):
        return max(_rare_familiarity(gallery), min(own, _MOST_WITHOUT_CENTRE))
    bounds = _FOREIGN_BOUNDS_OF_DRAWINGS if len(scale.background) else _FOREIGN_BOUNDS
    least, most = np.multiply(bounds, scale.level(0.5))
    return float(np.clip(own, least, max(most, _LEAST_UPPER_BOUND)))


def _rare_familiarity(gallery: "Gallery") -> float:
    """What hardly any known image falls below, or 0 if the examples cannot tell.

    They may be more alike than new images will be: as copies, mirrors or a burst of one photo, or
    because the network learnt from them. Nearness to other classes is free of the first kind.
    """
    scores = _scores(gallery)
    values, labels = scores.values[~scores.is_stray], [x.label for x in scores.examples]
    if len(values) < 2 or len(set(labels)) < 2 or gallery.encoder.learner.learnt_examples:
        return 0.0
    across = _nearest_among(gallery, scores.examples, np.unique(labels, return_inverse=True)[1])
    return min(low_quantile(values, _FOREIGN_RATE), low_quantile(across, _ACROSS_RATE))


def _threshold_at(gallery: "Gallery", rate: float) -> float:
    if gallery.without_examples:
        raise FewShotError(
            f"--unknown goes by the distance from the examples, and the class "
            f"{gallery.without_examples[0]!r} has none. Give it some, or use --reject."
        )
    scores, scale = _scores(gallery), gallery.scale
    if len(scores.values) < 2 and not scale.levels:
        raise FewShotError(
            "With a single example, --unknown needs a threshold that the model brings, and this "
            "one has none. Add a second, different example, or use a published model."
        )
    values, is_lone = scores.values[~scores.is_stray], scores.is_lone[~scores.is_stray]
    # A lone example's score is to another class. A known image falls below that far more rarely.
    more = (_LONE_RATE - 1) * is_lone.sum() / max(len(values), _LONE_ENOUGH)
    own = low_quantile(values, min(rate * (1 + more), max(rate, 0.5))) if len(values) > 1 else 0.0
    if scale.levels and gallery.encoder.learner.learnt_examples:
        own = min(own, scale.level(rate))  # Those are of images that it did not learn from.
    if scale.levels and (is_lone.any() or not len(values)):
        floor, others = scale.level(rate), values[~is_lone]
        own = max(
            own,
            min(floor, low_quantile(others, rate))
            if 2 * len(others) >= max(len(values), 3)
            else floor,
        )
    return max(own, _foreign_threshold(gallery)) if rate >= 0.01 else own


def low_quantile(scores: np.ndarray, rate: float) -> float:
    """The familiarity below which that share of new known images is expected.

    One is as likely to take any rank among the S scores, so it falls below the k-th lowest with a
    chance of k/(S+1). Where even the lowest is too high, the tail is taken as exponential.
    """
    spread = max(scores.std(ddof=1), _LEAST_SPREAD * (1 - scores.mean()))
    spread *= 1 + 2 / len(scores)  # The fewer they are, the less sure their spread is.
    beyond = spread * max(-math.log(rate * (len(scores) + 1)), 0)
    return float(np.quantile(scores, rate, method="weibull") - beyond)


def _clipped(threshold: float) -> float:
    return float(np.clip(threshold, *_THRESHOLDS))


def check_threshold(reject: float | None) -> None:
    is_number = isinstance(reject, Real) and not isinstance(reject, bool)
    if reject is not None and not (is_number and 0 <= reject <= 1):
        raise FewShotError(
            f"--reject must be a probability from 0 to 1, such as 0.9, not {reject!r}."
        )


def check_rate(rate: float) -> None:
    if not (isinstance(rate, Real) and 0 < rate < 1):
        raise FewShotError(
            f"--unknown-rate must be a share between 0 and 1, such as 0.05, not {rate!r}."
        )
