"""What an image may be given as: a path, a member of a zip, a stream, an image or an array."""

import hashlib
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from few_shot.errors import FewShotError

# The way from a data set's top to a file or folder.
Steps = tuple[str, ...]

_SAMPLE_BYTES = 1 << 20
# zipfile raises RuntimeError for a member that is encrypted or oddly compressed.
ZIP_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@dataclass(frozen=True, order=True)
class DataFile:
    """A file or folder, on disk or in a zip. Nothing is unpacked: a member's `path` is a name."""

    steps: Steps
    path: Path
    member: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = field(
        default=None, compare=False, repr=False
    )

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        """Its path within the data set, which is the same on every system."""
        return "/".join(self.steps)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.member[0].open(self.member[1]) if self.member else self.path.open("rb") as f:
                yield f
        except ZIP_ERRORS as error:
            raise FewShotError(
                f"Cannot read {self}: {getattr(error, 'strerror', None) or error}. Restore the "
                "file or remove it; if it is in a zip with a password, unpack that first."
            ) from error

    def stamp(self) -> object:
        """A JSON value that changes when the file does, found without reading it."""
        if self.member:
            return self.steps, self.member[1].file_size, self.member[1].CRC
        return file_stamps([self.path])

    def digest(self) -> str:
        """The SHA-256 of the file's content."""
        digest = hashlib.sha256()
        with self.open() as file:
            while block := file.read(_SAMPLE_BYTES):
                digest.update(block)
        return digest.hexdigest()

    def mark(self) -> str:
        """A short hash of the file's start, whatever it is called and wherever it lies."""
        with self.open() as file:
            return hashlib.sha256(file.read(_SAMPLE_BYTES)).hexdigest()[:12]


FileSource = str | os.PathLike | DataFile
# A Paddle tensor counts as an array.
ImageSource = FileSource | IO[bytes] | Image.Image | np.ndarray


def file_stamps(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    """A JSON value that notices changed files without reading them."""
    try:
        stats = ((file, file.stat()) for file in files)
        return [(str(file.absolute()), stat.st_size, stat.st_mtime_ns) for file, stat in stats]
    except OSError as error:
        raise FewShotError(
            f"Cannot read {error.filename}: {error.strerror}. Restore the file, or remove it."
        ) from error


def from_tensor(value: Any) -> Any:
    """A tensor as a NumPy array, and anything else as it is."""
    if not hasattr(value, "numpy"):
        return value
    # Paddle would hand over bfloat16's bits, as uint16.
    return (value.astype("float32") if "bfloat16" in str(value.dtype) else value).numpy()


@contextmanager
def opened(source: ImageSource) -> Iterator[Any]:
    """Given a path, Pillow would map the file, which scrambles a turned TIFF."""
    if isinstance(source, DataFile):
        with source.open() as file:
            yield file
    elif isinstance(source, str | os.PathLike):
        try:
            file = Path(source).open("rb")  # noqa: SIM115
        except (OSError, ValueError) as error:
            raise FewShotError(
                f"Cannot read {source}: {getattr(error, 'strerror', error)}. "
                "Check the path and its permissions."
            ) from error
        with file:
            yield file
    else:
        yield source


def described(source: object) -> str:
    if isinstance(source, FileSource):
        return str(source)
    if hasattr(source, "dtype") and hasattr(source, "shape"):
        return f"the {source.dtype} array of shape {source.shape}"
    name = getattr(source, "filename", None) or getattr(source, "name", None)
    return str(name or f"the {type(source).__name__} given as an image")
