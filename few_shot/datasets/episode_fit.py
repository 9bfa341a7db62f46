"""Making episodes and a small data set fit each other, without repeating any image."""

import logging
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.splits import FEWEST_WAYS
from few_shot.datasets.summary import warn_too_small, with_counts
from few_shot.errors import FewShotError

log = logging.getLogger(__name__)


def fit_episodes(
    classes: ClassSet, stage: str, values: Mapping[str, Any], fixed: Container[str]
) -> tuple[ClassSet, dict[str, int]]:
    """The classes that are large enough, and the settings that had to shrink. Both are logged.

    For the `stage` "test", `values` holds "k_test", "n_test" and "q_test". Shots never change, nor
    does a setting named in `fixed`. If there are too few classes, nothing changes, and drawing
    episodes will say so.
    """
    k, n, q = (f"{letter}_{stage}" for letter in "knq")
    spare = classes.counts - values[n]
    fewest_ways = values[k] if k in fixed else FEWEST_WAYS
    queries = values[q] if q in fixed else _fitting_queries(spare, values[q], fewest_ways)
    kept = spare >= queries
    if len(classes) < fewest_ways:
        return classes, {}

    small = {classes.names[index]: int(classes.counts[index]) for index in np.flatnonzero(~kept)}
    if kept.sum() < fewest_ways:
        least = queries if q in fixed else 1
        lacking = {name: count for name, count in small.items() if count < values[n] + least}
        raise FewShotError(
            f"Episodes of {values[n]} shot(s) and {least} query image(s) need {fewest_ways} "
            f"classes of {values[n] + least} images, and these have fewer: {with_counts(lacking)}. "
            f"Add images, or lower --n-{stage}{f' or --q-{stage}' if least > 1 else ''}."
        )
    warn_too_small(small, values[n] + queries)
    lowered = {}
    if kept.sum() < values[k]:
        lowered[k] = int(kept.sum())
        log.info("Using --k-%s %d: there are no more %s classes.", stage, lowered[k], stage)
    if queries < values[q]:
        lowered[q] = queries
        log.info(
            "Using --q-%s %d: the smallest class has %d images.",
            stage,
            queries,
            values[n] + queries,
        )
    return classes.select(np.flatnonzero(kept)) if small else classes, lowered


def _fitting_queries(spare: np.ndarray, wanted: int, fewest_ways: int) -> int:
    """What the smallest class can give, of `spare` [K] images beside the shots.

    A class that can give under half as many as a typical one does not count, unless it is needed.
    """
    usable = np.sort(spare[spare >= 1])[::-1]
    if len(usable) < fewest_ways:
        return wanted
    least = min(min(wanted, np.median(usable)) / 2, usable[fewest_ways - 1])
    return min(wanted, int(usable[usable >= least].min()))
