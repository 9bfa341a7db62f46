"""The many ways to give images, turned into images one by one."""

import glob
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from few_shot.datasets.decoding import ImageSource
from few_shot.datasets.files import list_images
from few_shot.errors import FewShotError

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
