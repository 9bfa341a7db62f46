"""A folder and a zip of images behind one face, so that both give the same data set."""

import hashlib
import lzma
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Protocol

from few_shot.datasets.cache import file_stamps
from few_shot.datasets.files import is_clutter, keep_images, list_folders, list_images
from few_shot.errors import FewShotError

# The steps from the container's top to a file or folder.
Member = tuple[str, ...]

_UTF8_FLAG = 0x800
_SAMPLE_BYTES = 1 << 20
# zipfile raises RuntimeError for a member that is encrypted or oddly compressed.
_ZIP_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


class Container(Protocol):
    path: Path

    def images(self) -> list[Member]:
        """Every image, sorted."""

    def folders(self, parent: Member) -> set[str]:
        """The names of the folders directly in `parent`, empty ones too."""

    def stamp(self, image: Member) -> object:
        """A JSON value that changes when the image does."""

    def open(self, image: Member) -> IO[bytes]: ...


@contextmanager
def open_container(path: Path) -> Iterator[Container]:
    if path.is_dir():
        yield _Folder(path)
        return
    try:
        archive = zipfile.ZipFile(path)
    except (*_ZIP_ERRORS, UnicodeError) as error:
        raise FewShotError(
            f"Cannot open {path} as a zip: {error}. Give a folder, or a whole zip file; "
            "unpack any other kind of archive first."
        ) from error
    with archive:
        yield _Zip(path, archive)


def content_mark(container: Container, image: Member) -> str:
    """A short hash of the file, whatever it is called and wherever it lies."""
    with reading(container, image) as file:
        return hashlib.sha256(file.read(_SAMPLE_BYTES)).hexdigest()[:12]


@contextmanager
def reading(container: Container, image: Member) -> Iterator[IO[bytes]]:
    try:
        with container.open(image) as file:
            yield file
    except _ZIP_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        raise FewShotError(
            f"Cannot read {container.path.joinpath(*image)}: {cause}. Restore the file or remove "
            "it; if it is in a zip with a password, unpack that first."
        ) from error


def _member(path: PurePosixPath | Path) -> Member:
    """macOS stores accents apart from their letters, and other systems do not."""
    return tuple(unicodedata.normalize("NFC", step) for step in path.parts)


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._files = {_member(file.relative_to(path)): file for file in list_images(path)}

    def images(self) -> list[Member]:
        return sorted(self._files)

    def folders(self, parent: Member) -> set[str]:
        inside = next(file for key, file in self._files.items() if key[: len(parent)] == parent)
        on_disk = self.path.joinpath(*inside.relative_to(self.path).parts[: len(parent)])
        return {_member(folder)[-1] for folder in list_folders(on_disk)}

    def stamp(self, image: Member) -> object:
        return file_stamps([self._files[image]])

    def open(self, image: Member) -> IO[bytes]:
        return self._files[image].open("rb")


class _Zip:
    """Nothing is unpacked, so a member's name never becomes a path on disk."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path, self._archive = path, archive
        entries = {PurePosixPath(_true_name(entry)): entry for entry in archive.infolist()}
        entries = {
            name: entry for name, entry in entries.items() if not any(map(is_clutter, name.parts))
        }
        files = [name for name, entry in entries.items() if not entry.is_dir()]
        self._entries = {_member(name): entries[name] for name in keep_images(files)}
        self._folders = {
            _member(name if entry.is_dir() else name.parent) for name, entry in entries.items()
        }

    def images(self) -> list[Member]:
        return sorted(self._entries)

    def folders(self, parent: Member) -> set[str]:
        depth = len(parent)
        return {path[depth] for path in self._folders if path[:depth] == parent and path[depth:]}

    def stamp(self, image: Member) -> object:
        entry = self._entries[image]
        return image, entry.file_size, entry.CRC

    def open(self, image: Member) -> IO[bytes]:
        return self._archive.open(self._entries[image].filename)


def _true_name(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and some Windows tools write backslashes."""
    name = entry.filename
    if not entry.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").lstrip("/")
