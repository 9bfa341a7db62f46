"""Telling users what was found in their data, and what was left out."""

import hashlib
import logging
import textwrap
from collections.abc import Mapping, Sequence

from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.splits import Splits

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
        listed = _with_counts(counts)
        line = f"{part}: {len(classes)} classes, {len(classes.pixels)} images: {listed}"
        log.info("%s", textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False))
    if pairs := _shared_images(splits, parts):
        log.warning(
            "Warning: %d image(s) are in two parts, which can make scores too high. "
            "Remove one of each pair:\n  %s",
            len(pairs),
            _first(pairs, 10, "\n  "),
        )


def warn_too_small(counts: Mapping[str, int], needed: int) -> None:
    if counts:
        log.warning(
            "Left out, as they have fewer than %d images: %s.",
            needed,
            _with_counts(counts, most=len(counts)),
        )


def some_of(names: Sequence[str], most: int = _MOST_CLASSES_LISTED) -> str:
    """Quoted, so that no name can steer the terminal."""
    return _first([repr(name) for name in names], most)


def _with_counts(counts: Mapping[str, int], most: int = _MOST_CLASSES_LISTED) -> str:
    return _first([f"{name!r} ({count})" for name, count in counts.items()], most)


def _first(items: Sequence[str], most: int, separator: str = ", ") -> str:
    more = [f"and {len(items) - most} more"] if len(items) > most else []
    return separator.join([*items[:most], *more])


def _shared_images(splits: Splits, parts: Mapping[str, ClassSet]) -> list[str]:
    """By prepared pixels, so that another name or lossless format does not hide a copy."""
    seen: dict[bytes, tuple[str, str]] = {}
    pairs = []
    for part, classes in parts.items():
        files = (file for name in classes.names for file in splits.files[name])
        for file, pixels in zip(files, classes.pixels, strict=True):
            digest = hashlib.sha256(pixels.tobytes()).digest()
            first_part, first_file = seen.setdefault(digest, (part, file))
            if first_part != part:
                pairs.append(f"{first_file!r} ({first_part}) and {file!r} ({part})")
    return pairs
