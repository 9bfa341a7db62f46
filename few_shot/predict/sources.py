"""The many ways to give images and examples, turned into images one by one."""

import glob
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from few_shot.datasets.decoding import ImageSource, from_tensor
from few_shot.datasets.files import DataFile, list_images
from few_shot.datasets.labelled import LabelledImages, read_labelled
from few_shot.errors import FewShotError
from few_shot.predict.names import as_text

log = logging.getLogger(__name__)

Images = ImageSource | Iterable[ImageSource]


def each_image(images: Images) -> Iterable[ImageSource]:
    """`images` is a folder, one image, or many. An iterator is not read yet."""
    images = from_tensor(images)
    if isinstance(images, str | os.PathLike):
        return list_images(images) if Path(images).is_dir() else [images]
    if isinstance(images, np.ndarray):
        is_one = images.ndim in (0, 2) or (images.ndim == 3 and images.shape[-1] <= 4)
        return [images] if is_one else images
    if isinstance(images, Iterable) and not (isinstance(images, bytes) or hasattr(images, "read")):
        return images
    return [cast(ImageSource, images)]


def find_queries(names: Sequence[str]) -> list[str]:
    """The files that a command line names. A missing one stays, to be reported in its row."""
    # Strings, which take a quarter of the memory of Paths.
    files: list[str] = []
    for path in (match for name in names for match in _expand(name)):
        found = [str(file) for file in list_images(path)] if os.path.isdir(path) else [path]  # noqa: PTH112
        if not found:
            log.warning("There are no images in %s.", path)
        files += found
    if not files:
        raise FewShotError(
            "There is nothing to label. Give image files, or folders that hold some."
        )
    if not any(map(os.path.lexists, files)):
        raise FewShotError(f"{files[0]} does not exist. Give image files, or folders of them.")
    return files


def _expand(name: str) -> list[str]:
    """The shells of Windows leave wildcards to the program."""
    return [name] if os.path.lexists(name) else sorted(glob.glob(name)) or [name]  # noqa: PTH207


def find_support(support: str | os.PathLike[str], encoding: str | None = None) -> LabelledImages:
    if not os.path.exists(support):  # noqa: PTH110  It never raises.
        raise _wrong(Path(support), f"{support} does not exist")
    return read_labelled(support, encoding)


def read_layout(
    support: str | os.PathLike[str] | LabelledImages, encoding: str | None = None
) -> tuple[list[DataFile], list[str]]:
    """The examples in a folder, a zip or a table, and the name of each one's class."""
    if not isinstance(support, LabelledImages):
        support = find_support(support, encoding)
    root, classes = support.path, support.part("train")
    # Among a few examples, one that is left out matters.
    if support.strays and not (support.tables or support.has_parts):
        stray = support.strays[0]
        raise _wrong(root, f"{stray} lies directly in the support folder, so it has no class")
    support.warn_of_strays()
    if empty := [name for name, files in classes.items() if not files]:
        raise _wrong(root, f"In {root}, the class folder {empty[0]} has no images")
    if len(classes) < 2:
        found = f"only one class, {min(classes)}" if classes else "no class folders"
        raise _wrong(root, f"{root} has {found}")
    files = [file for each in classes.values() for file in each]
    return files, [as_text(name) for name, each in classes.items() for _ in each]


def _wrong(root: Path, cause: str) -> FewShotError:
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
