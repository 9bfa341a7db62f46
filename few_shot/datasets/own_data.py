"""A user's folder or zip as a data set."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from few_shot.datasets.cache import cached_classes
from few_shot.datasets.class_folders import UNSPLIT, Classes, find_classes
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.class_split import FEWEST_WAYS, ClassSplit, SplitChoice, hold_out
from few_shot.datasets.containers import Container, Member, content_mark, open_container, reading
from few_shot.datasets.images import ImageSettings, prepare_pixels
from few_shot.datasets.reading import read_classes
from few_shot.datasets.splits import PARTS, Splits
from few_shot.datasets.summary import some_of, warn_too_small
from few_shot.errors import FewShotError

log = logging.getLogger(__name__)

Parts = dict[str, Classes]


def own_splits(path: Path, split: str, settings: ImageSettings, choice: SplitChoice) -> Splits:
    """`split` is "standard", or "all" for every class as a test class."""
    with open_container(path) as container:
        found = find_classes(container)
        stored = _if_made_from(choice.stored or {}, container, found)
        if choice.for_scoring and UNSPLIT in found and not stored:
            split = UNSPLIT
        if split == UNSPLIT:
            parts = {"test": _large_enough(_pooled(found.values()), choice.min_images)}
        elif stored:
            parts = _as_stored(found, stored)
        else:
            large = {part: _large_enough(found[part], choice.min_images) for part in found}
            parts = _completed(path, large, choice)
        # A class that a run has met keeps its origin, whatever has happened to its files.
        met = {name: origin for part in stored.values() for name, origin in part.items()}
        origins = {
            part: {
                name: met.get(name) or _origin(container, name, images)
                for name, images in parts.get(part, {}).items()
            }
            for part in PARTS
        }

    def read_part(part: str) -> ClassSet:
        if not parts.get(part):
            raise FewShotError(
                f"{path} has no usable {part} classes in the split {split!r}. "
                "Add classes or images, or ask for another part or split."
            )
        if part == "train":  # Shared classes do not matter to a model that learnt elsewhere.
            _require_disjoint(path, parts)
        classes = _read(path, part, parts[part], settings)
        return replace(classes, origins=tuple(origins[part].values()))

    files = {
        name: ["/".join(image) for image in images]
        for name, images in _pooled(parts.values()).items()
    }
    return Splits(str(path), split, settings, read_part, class_split=origins, files=files)


def _origin(container: Container, name: str, images: list[Member]) -> str:
    """Anyone's classes may be called "good" or "0", so a class's first image goes into its origin.

    The data set's name would not do: it changes with a copy, and many are called "data".
    """
    return f"{name}#{content_mark(container, images[0])}"


def _if_made_from(stored: ClassSplit, container: Container, found: Parts) -> ClassSplit:
    """`stored` if it was made from this data set, which may have moved or grown; else nothing."""
    is_ours = any(
        _origin(container, name, classes[name]) == origin
        for part in stored.values()
        for name, origin in part.items()
        for classes in found.values()
        if name in classes
    )
    return stored if is_ours else {}


def _pooled(parts: Iterable[Classes]) -> Classes:
    pool: Classes = {}
    for classes in parts:
        for name, images in classes.items():
            pool[name] = pool.get(name, []) + images
    return dict(sorted(pool.items()))


def _large_enough(classes: Classes, needed: int) -> Classes:
    warn_too_small(
        {name: len(each) for name, each in classes.items() if len(each) < needed}, needed
    )
    return {name: images for name, images in classes.items() if len(images) >= needed}


def _as_stored(found: Parts, stored: ClassSplit) -> Parts:
    """Validation and test folders count as they are now. The other classes go as they went."""
    given = {part: found[part] for part in ("val", "test") if part in found}
    pool = found.get(UNSPLIT, found.get("train", {}))
    dealt = {part: sorted(names) for part, names in stored.items() if part not in given}
    placed = {name for names in dealt.values() for name in names}
    if others := sorted(pool.keys() - placed):
        log.warning("Left out, as they are not in the run's split: %s.", some_of(others))
    if gone := sorted(placed - pool.keys()):
        log.warning("These classes of the run's split are gone: %s.", some_of(gone))
    return given | {
        part: {name: pool[name] for name in names if name in pool} for part, names in dealt.items()
    }


def _completed(path: Path, found: Parts, choice: SplitChoice) -> Parts:
    """Parts that have no folder get their classes from the training classes."""
    pool = found.get(UNSPLIT, found.get("train"))
    missing = [part for part in ("test", "val") if part not in found]
    if pool is None or not missing or (choice.for_scoring and "test" in found):
        return found
    if len(pool) < (needed := FEWEST_WAYS * (len(missing) + 1)):
        raise FewShotError(
            f"{path} has {len(pool)} usable classes to share among train, {' and '.join(missing)}, "
            f"and that takes {needed}. Add classes, or skip training: `few-shot predict` and "
            "`few-shot eval` take a pretrained model and as few as two classes."
        )
    dealt = hold_out(pool, missing, choice.seed)
    given = {part: classes for part, classes in found.items() if part != UNSPLIT}
    return given | {part: {name: pool[name] for name in names} for part, names in dealt.items()}


def _require_disjoint(path: Path, parts: Parts) -> None:
    for first, second in ("train", "test"), ("train", "val"), ("val", "test"):
        if shared := sorted(parts.get(first, {}).keys() & parts.get(second, {}).keys()):
            raise FewShotError(
                f"The {first} and {second} parts of {path} share the class(es) "
                f"{some_of(shared, 3)}, and a few-shot model is scored on classes that it has not "
                "met. Keep each class in one part, or give the train folder alone as --dataset "
                "to have its classes split."
            )


def _read(path: Path, part: str, classes: Classes, settings: ImageSettings) -> ClassSet:
    with open_container(path) as container:

        def pixels_of(image: Member) -> np.ndarray:
            with reading(container, image) as file:
                return prepare_pixels(file, settings)

        def build() -> ClassSet:
            return read_classes(f"Reading the {part} classes", classes, settings, pixels_of)

        if gone := {image for each in classes.values() for image in each} - {*container.images()}:
            raise FewShotError(f"{path.joinpath(*min(gone))} has just vanished. Start again.")
        stamps = [(name, [*map(container.stamp, images)]) for name, images in classes.items()]
        return cached_classes(f"own-{part}", stamps, settings, build)
