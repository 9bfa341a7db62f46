"""Telling users what was found in their data, and what was left out."""

import hashlib
import logging
import textwrap
from collections.abc import Iterable, Mapping

import numpy as np

from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.splits import Splits
from few_shot.errors import first_of

log = logging.getLogger(__name__)

_MOST_CLASSES_LISTED = 100


def report_parts(splits: Splits, parts: Mapping[str, ClassSet]) -> None:
    """Log the classes and counts of each part, and warn of images that are in two.

    It says nothing about the data sets whose content is fixed.
    """
    if not splits.files:
        return
    for part, classes in parts.items():
        counts = dict(zip(classes.names, classes.counts.tolist(), strict=True))
        listed = with_counts(counts)
        line = f"{part}: {len(classes)} classes, {len(classes.pixels)} images: {listed}"
        log.info("%s", textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False))
    images = (
        (file, part, pixels)
        for part, classes in parts.items()
        for file, pixels in zip(
            (file for name in classes.names for file in splits.files[name]),
            classes.pixels,
            strict=True,
        )
    )
    warn_of_copies(images, "parts, which can make scores too high")


def warn_of_copies(
    images: Iterable[tuple[str, object, np.ndarray]], groups: str = "classes"
) -> None:
    """Warn of an image that is in two groups. Each comes as its name, its group and its pixels.

    Prepared pixels are compared, so that another name or lossless format does not hide a copy.
    """
    seen: dict[bytes, tuple[object, str]] = {}
    pairs = []
    for file, group, pixels in images:
        digest = hashlib.sha256(pixels.tobytes()).digest()
        first_group, first_file = seen.setdefault(digest, (group, file))
        if first_group != group:
            pairs.append(f"{first_file!r} ({first_group}) and {file!r} ({group})")
    if pairs:
        log.warning(
            "Warning: %d image(s) are in two %s. Remove one of each pair:\n  %s",
            len(pairs),
            groups,
            first_of(pairs, 10, "\n  "),
        )


def warn_too_small(counts: Mapping[str, int], needed: int) -> None:
    if counts:
        log.warning(
            "Left out, as they have fewer than %d images: %s.",
            needed,
            with_counts(counts, most=len(counts)),
        )


def with_counts(counts: Mapping[str, int], most: int = _MOST_CLASSES_LISTED) -> str:
    return first_of([f"{name!r} ({count})" for name, count in counts.items()], most)
