"""The many ways to give images and examples, turned into images one by one."""

import glob
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from few_shot.datasets.class_folders import PART_OF_FOLDER
from few_shot.datasets.decoding import ImageSource
from few_shot.datasets.files import list_folders, list_images
from few_shot.errors import FewShotError
from few_shot.predict.names import as_text

log = logging.getLogger(__name__)

Images = ImageSource | Iterable[ImageSource]


def each_image(images: Images) -> Iterable[ImageSource]:
    """`images` is a folder, one image, or many. An iterator is not read yet."""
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
            "There is nothing to label. Give PNG, JPEG, BMP, TIFF, WebP or GIF files, "
            "or folders that hold some."
        )
    if not any(map(os.path.lexists, files)):
        raise FewShotError(f"{files[0]} does not exist. Give image files, or folders of them.")
    return files


def _expand(name: str) -> list[str]:
    """The shells of Windows leave wildcards to the program."""
    return [name] if os.path.lexists(name) else sorted(glob.glob(name)) or [name]  # noqa: PTH207


def read_layout(support: str | os.PathLike[str]) -> tuple[list[Path], list[str]]:
    """The image files, and the name of each one's class."""
    root = Path(support)
    if not root.is_dir():
        raise _wrong(root, f"{root} {'is not a folder' if root.exists() else 'does not exist'}")
    files = list_images(root)
    if loose := [file for file in files if file.parent == root]:
        raise _wrong(root, f"{loose[0]} lies directly in the support folder, so it has no class")
    homes = [file.relative_to(root).parts[0] for file in files]
    classes = [folder.name for folder in list_folders(root)]
    if empty := sorted(set(classes) - set(homes)):
        raise _wrong(root, f"The class folder {root / empty[0]} has no images")
    if len(classes) < 2:
        found = f"only one class, {classes[0]}" if classes else "no class folders"
        raise _wrong(root, f"{root} has {found}")
    if all(name.lower() in PART_OF_FOLDER and list_folders(root / name) for name in classes):
        raise _wrong(root, f"{root} holds parts, not classes, so give one: {root / classes[-1]}")
    return files, [as_text(home) for home in homes]


def _wrong(root: Path, cause: str) -> FewShotError:
    top = "examples" if root.is_file() else root.name or "examples"
    return FewShotError(
        f"{cause}. The support folder needs one folder for each of two or more classes, with at "
        "least one image in each:\n\n"
        f"  {top}/\n"
        "    cat/\n"
        "      1.png\n"
        "      2.jpg\n"
        "    dog/\n"
        "      1.png"
    )
