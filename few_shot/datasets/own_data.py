"""A user's labelled images as a data set."""

import logging
from dataclasses import replace
from pathlib import Path

from few_shot.datasets.cache import read_class_files
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.files import as_steps
from few_shot.datasets.labelled import LabelledImages, read_labelled
from few_shot.datasets.readers.folders import pooled
from few_shot.datasets.readers.table import Classes, Parts
from few_shot.datasets.splits import (
    FEWEST_WAYS,
    PARTS,
    UNSPLIT,
    ClassSplit,
    SplitChoice,
    Splits,
    hold_out,
)
from few_shot.datasets.summary import warn_of_copies, warn_too_small
from few_shot.errors import FewShotError, some_of
from few_shot.images.decoding import UnreadableError
from few_shot.images.preparing import ImageSettings
from few_shot.images.sources import DataFile

log = logging.getLogger(__name__)


def own_splits(path: Path, split: str, settings: ImageSettings, choice: SplitChoice) -> Splits:
    """`split` is "standard", or "all" for every class as a test class."""
    labelled = _spelt_as(choice.stored or {}, read_labelled(path, choice.encoding))
    found = _usable_parts(labelled, choice.stored or {})
    stored = _if_made_from(choice.stored or {}, found)
    is_learnt = split != UNSPLIT and (stored or not choice.for_scoring)
    if is_learnt and labelled.tables and _split_only_images(found):
        log.info("The parts have the same classes, so those of the training part are dealt out.")
        found = {UNSPLIT: found["train"]}
    if choice.for_scoring and UNSPLIT in found and not stored:
        split = UNSPLIT
    if split == UNSPLIT:
        parts = {"test": _large_enough(pooled(found.values()), choice.min_images)}
    elif stored:
        parts = _as_stored(found, stored)
    else:
        large = {part: _large_enough(found[part], choice.min_images) for part in found}
        parts = _completed(path, large, choice)
    settings = settings.with_depth_of(x for each in pooled(parts.values()).values() for x in each)
    # A class that a run has met keeps its origin, whatever has happened to its files.
    met = {name: origin for part in stored.values() for name, origin in part.items()}
    origins = {
        part: {
            name: met.get(name) or origin_of(name, images)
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
        classes = _read(part, {part: parts[part]} if choice.for_scoring else parts, settings)
        return replace(classes, origins=tuple(origins[part].values()))

    files = {
        name: [image.name for image in images] for name, images in pooled(parts.values()).items()
    }
    return Splits(str(path), split, settings, read_part, class_split=origins, files=files)


def _spelt_as(stored: ClassSplit, labelled: LabelledImages) -> LabelledImages:
    """A stored split may have a class's accents apart from their letters, as macOS does."""
    names = [name for part in stored.values() for name in part]
    spelling = dict(zip(as_steps(names), names, strict=True))

    def respelt(parts: Parts) -> Parts:
        return {
            part: pooled([{spelling.get(name, name): images for name, images in classes.items()}])
            for part, classes in parts.items()
        }

    return replace(labelled, parts=respelt(labelled.parts), by_folder=respelt(labelled.by_folder))


def _usable_parts(labelled: LabelledImages, stored: ClassSplit) -> Parts:
    found, by_folder = _with_images(labelled.parts), _with_images(labelled.by_folder)
    if labelled.tables and _matches(by_folder, stored) > _matches(found, stored):
        log.warning("Following the folders and not the tables, as the run did.")
        return by_folder
    if len(names := pooled(found.values())) < FEWEST_WAYS:
        lack = "no class folders" if labelled.strays else "no images"
        raise FewShotError(
            f"{labelled.path} has {f'only one class, {some_of([*names])}' if names else lack}. "
            "A data set has one folder of images for each class, as PATH/CLASS/IMAGE or "
            "PATH/{train,val,test}/CLASS/IMAGE, or a table with the columns filename and label."
        )
    if empty := [name for name in pooled(labelled.parts.values()) if name not in names]:
        log.warning("Left out, as they hold no images: the folder(s) %s.", some_of(empty))
    labelled.warn_of_strays()
    return found


def _with_images(parts: Parts) -> Parts:
    return {
        part: {name: images for name, images in classes.items() if images}
        for part, classes in parts.items()
    }


def _split_only_images(found: Parts) -> bool:
    """As for ordinary classifiers, which are tested on the classes that they learnt."""
    return len(found) > 1 and found.get("train", {}).keys() == pooled(found.values()).keys()


def _matches(found: Parts, stored: ClassSplit) -> int:
    """How many of a run's classes lie in `found` where the run would have taken them from."""
    pool = found.get(UNSPLIT, found.get("train", {}))
    is_dealt = _split_only_images(found)
    return sum(
        origin_of(name, images) == origin
        for part, origins in stored.items()
        for name, origin in origins.items()
        if (images := (pool if is_dealt else found.get(part, pool)).get(name))
    )


def origin_of(name: str, images: list[DataFile]) -> str:
    """Anyone's classes may be called "good" or "0", so a class's first image goes into its origin.

    The data set's name would not do: it changes with a copy, and many are called "data".
    """
    return f"{name}#{images[0].mark()}"


def _if_made_from(stored: ClassSplit, found: Parts) -> ClassSplit:
    """`stored` if it was made from this data set, which may have moved or grown; else nothing."""
    is_ours = any(
        origin_of(name, classes[name]) == origin
        for part in stored.values()
        for name, origin in part.items()
        for classes in found.values()
        if name in classes
    )
    return stored if is_ours else {}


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
                "met. Keep each class in one part, or give the train folder or table alone as "
                "--dataset to have its classes split."
            )


def _read(part: str, parts: Parts, settings: ImageSettings) -> ClassSet:
    """If images are damaged, the error names those of the other `parts` too."""
    try:
        classes = read_class_files(f"own-{part}", parts[part], settings)
    except UnreadableError as error:
        causes = [*error.args]
        for other in (name for name in parts if name != part and parts[name]):
            try:
                read_class_files(f"own-{other}", parts[other], settings)
            except UnreadableError as more:
                causes += more.args
        raise UnreadableError(*causes) from error
    files = [(image.name, name) for name, images in parts[part].items() for image in images]
    warn_of_copies((*file, pixels) for file, pixels in zip(files, classes.pixels, strict=True))
    return classes
