"""The many ways to give images that have no labels, turned into images one by one."""

import glob
import io
import logging
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import Any, cast

import numpy as np

from few_shot.datasets.files import list_images
from few_shot.errors import FewShotError
from few_shot.images.sources import DataFile, FileSource, ImageSource, from_tensor
from few_shot.text import as_text

log = logging.getLogger(__name__)

_LEAST_FLAT_SIDE, _MOST_ASPECT_RATIO = 8, 32

Images = ImageSource | Iterable[ImageSource]


def each_image(images: Images, are_grey: bool = False) -> Iterable[ImageSource]:
    """`images` is a folder, one image, or many. An iterator is not read yet.

    are_grey: whether an array [3,H,W] is three images, as for a model of drawings or beside labels.
    """
    images = from_tensor(images)
    if isinstance(images, str | os.PathLike):
        return list_images(images) if Path(images).is_dir() else [images]
    if isinstance(images, np.ndarray):
        is_one = images.ndim in (0, 2) or (images.ndim == 3 and images.shape[-1] <= 4)
        if images.ndim == 3 and len(images) == 3 and not (is_one or are_grey):
            raise FewShotError(
                f"An array of shape {images.shape} may be one colour image or three grey ones. "
                "Put the one in a list, or give the three as a list."
            )
        if images.ndim == 2 and _are_rows(images):
            raise FewShotError(
                f"The array of shape {images.shape} looks like {len(images)} flattened images. "
                "Reshape it to [N,H,W] or [N,H,W,C]. If it is one image, put it in a list."
            )
        return [images] if is_one else images
    if isinstance(images, Iterable) and not (isinstance(images, bytes) or hasattr(images, "read")):
        return images
    return [cast(ImageSource, images)]


def _are_rows(array: np.ndarray) -> bool:
    """Whether each row may be a square image, as scikit-learn's data sets have them."""
    count, length = array.shape
    sides = [math.sqrt(length / channels) for channels in (1, 3)]
    side = next((round(x) for x in sides if x.is_integer() and x >= _LEAST_FLAT_SIDE), 0)
    if count == 1 or length > _MOST_ASPECT_RATIO * count:
        return length >= _LEAST_FLAT_SIDE**2
    if not side or count < 2:
        return False
    # In one image, a pixel is more like the one below it than like the one `side` further on.
    values, step = array[:256].astype(np.float32), length // side
    below, further = values[1:] - values[:-1], values[:, step:] - values[:, :-step]
    return bool(abs(further).mean() < 0.7 * abs(below).mean())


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


def path_of(source: ImageSource) -> str | None:
    if not isinstance(source, FileSource):
        return None
    return str(PurePath(str(source) if isinstance(source, DataFile) else source))


def name_of(source: ImageSource) -> str:
    """Its path within its data set, or as it was given. Empty for an image in memory."""
    if isinstance(source, DataFile):
        return as_text(source.name)
    return as_text(PurePath(source).as_posix()) if isinstance(source, str | os.PathLike) else ""


def rereadable(source: Any) -> ImageSource:
    is_stream = hasattr(source, "read") and not getattr(source, "seekable", bool)()
    return io.BytesIO(source.read()) if is_stream else source
