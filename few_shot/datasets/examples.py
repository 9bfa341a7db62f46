"""The many ways to give examples, turned into images and one label for each."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from few_shot.datasets.files import IMAGE_SUFFIXES
from few_shot.datasets.labelled import LabelledImages, read_labelled
from few_shot.datasets.labels import Label, as_label
from few_shot.datasets.queries import Images, each_image
from few_shot.datasets.readers.tables import TABLE_SUFFIXES
from few_shot.errors import FewShotError, some_of
from few_shot.images.sources import ImageSource, from_tensor
from few_shot.text import as_text

log = logging.getLogger(__name__)


class ExampleSources(NamedTuple):
    """Labelled images that are not read yet."""

    sources: Sequence[ImageSource]
    labels: Sequence[Label]
    empty: Sequence[Label] = ()  # the classes that have no images
    root: Path | None = None  # the folder, zip or table that gave the labels
    tables: Sequence[Path] = ()


LabelledSource = Images | LabelledImages | ExampleSources


def pair_up(
    images: LabelledSource, labels: Iterable[Any] | None, part: str = "train"
) -> ExampleSources:
    """Without `labels`, `images` is a folder, a zip or a table that gives them."""
    if isinstance(images, ExampleSources):
        return images
    if labels is None:
        if not isinstance(images, str | os.PathLike | LabelledImages):
            raise FewShotError("Give a folder of class folders, or images and their labels.")
        return read_layout(images, part)
    if isinstance(images, LabelledImages):
        raise FewShotError("These images have their labels already. Give no others.")
    labels = from_tensor(labels)
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise FewShotError(f"Give a list of labels, one for each image, not {labels!r}.")
    sources, checked = list(each_image(images, are_grey=True)), [*map(as_label, labels)]
    if len(sources) != len(checked):
        raise FewShotError(
            f"There are {len(sources)} image(s) and {len(checked)} label(s). Give one label for "
            "each image, and a batch of arrays as [N,H,W], [N,H,W,C] or [N,C,H,W]."
        )
    return ExampleSources(sources, checked)


def is_unlabelled(images: LabelledSource) -> bool:
    """Whether it is one image, a folder with nothing but images, or images in memory."""
    if not isinstance(images, str | os.PathLike):
        return not isinstance(images, ExampleSources | LabelledImages)
    if not (path := Path(images)).is_dir():
        return path.suffix.lower() in IMAGE_SUFFIXES
    files = [each for each in path.iterdir() if not each.name.startswith(".")]
    has_labels = any(x.is_dir() or x.suffix.lower() in TABLE_SUFFIXES for x in files)
    return not has_labels and any(each.suffix.lower() in IMAGE_SUFFIXES for each in files)


def one_class(sources: Iterable[ImageSource], label: Label) -> ExampleSources:
    return ExampleSources(found := [*sources], [label] * len(found))


def find_support(support: str | os.PathLike[str], encoding: str | None = None) -> LabelledImages:
    if not os.path.exists(support):  # noqa: PTH110  It never raises.
        raise wrong_layout(Path(support), f"{support} does not exist")
    return read_labelled(support, encoding)


def read_layout(
    support: str | os.PathLike[str] | LabelledImages,
    part: str = "train",
    empty_classes: bool = False,
) -> ExampleSources:
    """The images in a folder, a zip or a table.

    Beside folders with images, an empty one is a class only with `empty_classes`.
    """
    if not isinstance(support, LabelledImages):
        support = find_support(support)
    root, classes = support.path, support.part(part)
    # Among a few examples, one that is left out matters.
    if support.strays and not (support.tables or support.has_parts):
        stray = support.strays[0]
        raise wrong_layout(root, f"{stray} lies directly in {root}, so it has no class")
    support.warn_of_strays()
    if not classes:
        raise wrong_layout(root, f"{root} has no class folders")
    files = [file for each in classes.values() for file in each]
    labels = [as_label(as_text(name)) for name, each in classes.items() for _ in each]
    named = [as_text(name) for name, each in classes.items() if not each]
    if named and files and not empty_classes:
        log.info("Passing over the empty folder(s) %s.", some_of(named, 10))
        named = []
    return ExampleSources(files, labels, named, root, [table.path for table in support.tables])


def wrong_layout(root: Path, cause: str) -> FewShotError:
    top = "examples" if root.is_file() else root.name or "examples"
    return FewShotError(
        f"{cause}. Give a table with the columns filename and label, or a folder of images for "
        "each of two or more classes:\n\n"
        f"  {top}/\n"
        "    cat/\n"
        "      1.png\n"
        "      2.jpg\n"
        "    dog/\n"
        "      1.png"
    )
