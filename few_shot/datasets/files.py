"""Finding the images in a folder or a zip, among whatever else people and systems leave there."""

import logging
import os
import re
import unicodedata
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple

from few_shot.errors import FewShotError, some_of
from few_shot.images.sources import ZIP_ERRORS, DataFile, Steps

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".avif", ".jp2", ".j2k", ".jpf", ".jpx", ".tga"}
    | {".heic", ".heif", ".hif"}
)
# What comes with images, and is surely none. Any other file that is passed over is counted.
_COMPANION_SUFFIXES = frozenset(
    {".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".md", ".html", ".xlsx"}
    | {".classifier", ".npz"}
    | {".db", ".ini", ".xmp", ".aae", ".py", ".ipynb", ".log"}
)
_COMPANION_NAMES = frozenset({"readme", "license", "licence", "notice", "icon\r"})
# The thumbnails and waste bins of macOS, Synology, QNAP and Windows.
_SYSTEM_FOLDERS = frozenset(
    {"__macosx", "@eadir", "#recycle", "#snapshot", "@__thumb", "@recycle", "$recycle.bin"}
    | {"system volume information", "lost+found", "__pycache__"}
)

_UTF8_FLAG = 0x800
ENCODING_REMEDY = (
    "give the encoding (in Python, to read_labelled), such as --encoding gbk for Chinese Windows"
)


class Listing(NamedTuple):
    """All that a folder or zip holds, at any depth, sorted. Both give the same steps."""

    files: list[DataFile]
    folders: list[DataFile]

    def images(self, folder: Steps = ()) -> list[DataFile]:
        """The images in `folder` and below it."""
        return [file for file in below(self.files, folder) if has_image_suffix(file.path)]

    def children(self, folder: Steps) -> list[str]:
        """The names of the folders directly in `folder`, empty ones too."""
        return sorted({inner.steps[len(folder)] for inner in below(self.folders, folder)})


def below(entries: Sequence[DataFile], folder: Steps) -> Sequence[DataFile]:
    """Those of the sorted `entries` that lie in `folder`, at any depth."""
    start = bisect_left(entries, (*folder, ""), key=lambda entry: entry.steps)
    end = bisect_left(entries, True, start, key=lambda entry: entry.steps[: len(folder)] != folder)
    return entries[start:end]


def list_contents(path: Path, encoding: str | None = None) -> Listing:
    """`encoding` is that of names which are not Unicode, as in a zip from Windows."""
    if not path.is_dir():
        return _list_zip(path, encoding)
    listing = Listing([], [])
    for entry, is_folder in _walk(path, ()):
        steps = as_steps(_decoded(step, encoding) for step in entry.parts[len(path.parts) :])
        (listing.folders if is_folder else listing.files).append(DataFile(steps, entry))
    return Listing(sorted(listing.files), sorted(listing.folders))


def list_images(folder: str | os.PathLike[str]) -> list[Path]:
    """The image files in `folder` and below it, in the same order on every platform."""
    files = [entry for entry, is_folder in _walk(Path(folder), ()) if not is_folder]
    warn_passed_over(files)
    return [file for file in files if has_image_suffix(file)]


def list_folders(folder: str | os.PathLike[str]) -> list[Path]:
    """The folders directly in `folder`, sorted, without hidden ones and those of systems."""
    return [Path(entry.path) for entry in _entries(Path(folder)) if entry.is_dir()]


def warn_passed_over(files: Iterable[PurePath]) -> None:
    """Count those of `files` that may be images, and are not named like one that can be read."""
    others = [
        file
        for file in files
        if not has_image_suffix(file)
        and file.suffix.lower() not in _COMPANION_SUFFIXES
        and file.name.lower() not in _COMPANION_NAMES
    ]
    if not others:
        return
    remedy = "If they are images, convert them to PNG or JPEG, or add their format's extension."
    log.warning(
        "Passing over %d file(s): %s. %s", len(others), some_of([*map(str, others)], 3), remedy
    )


def has_image_suffix(file: PurePath) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES


def is_image_name(member: PurePath) -> bool:
    """Whether `list_images` would keep this relative path. For the members of an archive."""
    return has_image_suffix(member) and not any(map(_is_clutter, member.parts))


def as_steps(names: Iterable[str]) -> Steps:
    """macOS stores accents apart from their letters, and other systems do not."""
    return tuple(unicodedata.normalize("NFC", name) for name in names)


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not _is_clutter(entry.name)]
    except OSError as error:
        raise FewShotError(
            f"Cannot list the folder {folder}: {error.strerror}. "
            "Check the path and its permissions."
        ) from error
    return sorted(kept, key=lambda entry: entry.name)


def _walk(folder: Path, ancestors: tuple[os.stat_result, ...]) -> Iterator[tuple[Path, bool]]:
    """Each path, and whether it is a folder.

    It follows links, as data sets are often assembled from them, but never in a circle.
    """
    entries, here = _entries(folder), folder.stat()
    # Some network drives give every folder the number 0.
    if here.st_ino and any(os.path.samestat(here, ancestor) for ancestor in ancestors):
        return
    for entry in entries:
        yield folder / entry.name, entry.is_dir()
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*ancestors, here))


def _decoded(name: str, encoding: str | None) -> str:
    """Unpacking a zip from Windows elsewhere can leave its names' bytes as they were."""
    if encoding and not name.isprintable():
        return os.fsencode(name).decode(encoding, "backslashreplace")
    return name


def _list_zip(path: Path, encoding: str | None) -> Listing:
    """The archive stays open for as long as one of its files is held."""
    try:
        archive = zipfile.ZipFile(path)
    except (*ZIP_ERRORS, UnicodeError) as error:
        raise FewShotError(
            f"Cannot open {path} as a zip: {error}. Give a folder, a whole zip file, or a table "
            "of labels as .csv, .tsv, .txt or .json. Unpack any other kind of archive first."
        ) from error
    files, folders = {}, set()
    for entry in archive.infolist():
        name = _true_name(path, entry, encoding).replace("\\", "/")  # As Windows tools write it.
        parts = PurePosixPath(name.lstrip("/")).parts
        if not any(map(_is_clutter, parts)):
            is_folder = name.endswith("/")
            folders |= {parts[:depth] for depth in range(1, len(parts) + is_folder)}
            if not is_folder:
                files[parts] = DataFile(as_steps(parts), path.joinpath(*parts), (archive, entry))
    return Listing(
        sorted(files.values()),
        sorted(DataFile(as_steps(parts), path.joinpath(*parts)) for parts in folders),
    )


def _true_name(path: Path, entry: zipfile.ZipInfo, encoding: str | None) -> str:
    """Where a zip names no encoding, macOS means UTF-8, and Windows that of its own language."""
    if entry.flag_bits & _UTF8_FLAG:
        return entry.orig_filename
    raw, extra = entry.orig_filename.encode("cp437"), entry.extra
    # Info-ZIP's Unicode path: a tag, a size, a version, the CRC of the other name, and UTF-8.
    mark = re.search(b"up(..)\1" + re.escape(zlib.crc32(raw).to_bytes(4, "little")), extra, re.S)
    if mark:
        size = int.from_bytes(mark[1], "little")
        raw, encoding = extra[mark.end() : mark.start() + 4 + size], "utf-8"
    try:
        return raw.decode(encoding or "utf-8")
    except UnicodeError as error:
        if encoding:
            raise FewShotError(
                f"The names in {path} are not in {encoding}. Give another --encoding, or none."
            ) from error
        if not raw.replace(b"\\", b"/").rpartition(b"/")[0].isascii():
            raise FewShotError(
                f"{path} does not say how its folders' names are encoded. To read it, "
                f"{ENCODING_REMEDY}, or cp850 for Western."
            ) from error
    return entry.orig_filename  # Only a file's own name is garbled.
