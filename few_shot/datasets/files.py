"""Finding the images in a folder, among whatever else people and their systems leave there."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import TypeVar

from few_shot.errors import FewShotError

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
    | {".pbm", ".pgm", ".ppm"}
)
_UNREADABLE_SUFFIXES = frozenset({".heic", ".heif", ".avif", ".jxl", ".svg"})

File = TypeVar("File", bound=PurePath)


def list_images(folder: str | os.PathLike[str]) -> list[Path]:
    """The image files in `folder` and below it, in the same order on every platform."""
    return keep_images(list(_walk(Path(folder), ())))


def keep_images(files: Sequence[File]) -> list[File]:
    """Those named like images, with a warning about formats that cannot be read."""
    if unreadable := [file for file in files if file.suffix.lower() in _UNREADABLE_SUFFIXES]:
        log.warning(
            "Passing over %d file(s) such as %s. Convert them to PNG or JPEG to use them.",
            len(unreadable),
            unreadable[0],
        )
    return [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]


def list_folders(folder: str | os.PathLike[str]) -> list[Path]:
    """The folders directly in `folder`, sorted, without hidden ones and `__MACOSX`."""
    return [Path(entry.path) for entry in _entries(Path(folder)) if entry.is_dir()]


def is_image_name(member: PurePath) -> bool:
    """Whether `list_images` would keep this relative path. For the members of an archive."""
    return member.suffix.lower() in IMAGE_SUFFIXES and not any(map(is_clutter, member.parts))


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not is_clutter(entry.name)]
    except OSError as error:
        raise FewShotError(
            f"Cannot list the folder {folder}: {error.strerror}. "
            "Check the path and its permissions."
        ) from error
    return sorted(kept, key=lambda entry: entry.name)


def _walk(folder: Path, ancestors: tuple[os.stat_result, ...]) -> Iterator[Path]:
    """Follows links, as data sets are often assembled from them, but never in a circle."""
    entries, here = _entries(folder), folder.stat()
    # Some network drives give every folder the number 0.
    if here.st_ino and any(os.path.samestat(here, ancestor) for ancestor in ancestors):
        return
    for entry in entries:
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*ancestors, here))
        else:
            yield folder / entry.name
