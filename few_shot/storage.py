"""Atomic writes, so that nobody meets half a file; and tensors with a JSON header in one file."""

import errno
import hashlib
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from few_shot.errors import DiskError, FewShotError
from few_shot.settings import cache_path

_MARKED_BYTES = 512


@contextmanager
def atomic_path(target: str | os.PathLike[str], private: bool = False) -> Iterator[Path]:
    """A path to write to. It replaces `target` when the block ends well, and vanishes otherwise.

    A link is followed, and a file keeps its mode and its owner. A new one is `private` if asked.
    """
    real = Path(os.path.realpath(target))
    partial = real.with_name(f".{real.name}.{os.getpid()}.partial")
    try:
        if Path(target).is_char_device() or Path(target).is_fifo():  # Such as /dev/null.
            yield Path(target)
            return
        real.parent.mkdir(parents=True, exist_ok=True)
        remove_leftovers(real)
        partial.touch(0o600 if private or real.exists() else 0o666)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            with suppress(PermissionError, AttributeError):  # Only root may give a file away.
                os.chown(partial, -1, real.stat().st_gid)
                os.chown(partial, real.stat().st_uid, -1)
            shutil.copymode(real, partial)
        partial.replace(real)
        _sync_folder(real.parent)
    except OSError as error:
        raise DiskError(
            f"Cannot write {target}: {error.strerror or error}. "
            "Choose a writable folder on a disk with free space."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_leftovers(target: Path) -> None:
    """The partial files beside `target` whose writers were killed."""
    for file in target.parent.glob(".*.partial"):
        import psutil

        writer = file.stem.rpartition(".")[2]
        is_stale = file.name == f".{target.name}.{os.getpid()}.partial"  # An earlier process's.
        if is_stale or (writer.isdecimal() and not psutil.pid_exists(int(writer))):
            with suppress(OSError):
                shutil.rmtree(file) if file.is_dir() else file.unlink()


def private_cache(name: str) -> Path:
    """A folder in the cache that other users cannot enter, for what tells of the user's images."""
    folder = cache_path() / name
    with suppress(OSError):  # Its users report a cache that cannot be written.
        folder.mkdir(0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    return folder


@contextmanager
def editable_output(target: Path, overwrite: bool = False) -> Iterator[Path]:
    """As `atomic_path`, for a table that people correct. It replaces only what it wrote itself."""
    require_unedited(target, overwrite)
    with atomic_path(target) as partial:
        yield partial
        require_unedited(target, overwrite)
    with suppress(OSError):
        _receipt(target).write_bytes(_digest(target))


def require_unedited(target: Path, overwrite: bool = False) -> None:
    if overwrite or not (target.is_file() and target.stat().st_size):
        return
    with suppress(OSError):
        if _receipt(target).read_bytes() == _digest(target):
            return
    raise FewShotError(
        f"{target} was not written by few-shot, or has been edited since, and would be lost. "
        "Give another name, or add --overwrite."
    )


def _receipt(target: Path) -> Path:
    return private_cache("outputs") / hashlib.sha256(os.fsencode(target.resolve())).hexdigest()


def _digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


def _sync_folder(folder: Path) -> None:
    """Or a power cut could undo the renaming. Windows has no way to ask for it."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def require_writable(target: str | os.PathLike[str]) -> None:
    """Before long work whose result would otherwise be lost."""
    folder = next(each for each in Path(target).absolute().parents if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise FewShotError(f"Cannot write {target}, as {folder} is not a writable folder.")


def require_own(target: str | os.PathLike[str], flag: str, mark: bytes) -> None:
    """Refuse to replace a file that lacks, near its start, the `mark` of those that we write."""
    if Path(target).is_file():
        with suppress(OSError), Path(target).open("rb") as file:
            if (start := file.read(_MARKED_BYTES)) and mark not in start:
                raise FewShotError(
                    f"{flag} would replace {target}, which few-shot did not write. Give another "
                    "name, or delete it."
                )


def require_apart(target: Path, flag: str, inputs: Iterable[str | None]) -> None:
    """Images that are written into a folder of inputs would be inputs the next time."""
    for folder in filter(None, inputs):
        if Path(folder).is_dir() and target.resolve().is_relative_to(Path(folder).resolve()):
            raise FewShotError(f"{flag} {target} lies within {folder}. Give a folder outside it.")


def write_atomically(target: str | os.PathLike[str], content: bytes) -> None:
    with atomic_path(target) as partial:
        partial.write_bytes(content)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. If it is full, the error says so."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise full_scratch() from error


def full_scratch() -> DiskError:
    return DiskError(
        f"The temporary folder {tempfile.gettempdir()} is full. Make room, or set TMPDIR."
    )


def packed(array: np.ndarray) -> tuple[dict[str, Any], bytes]:
    """A JSON entry and bytes, for `unpacked`."""
    return {"dtype": array.dtype.str, "shape": array.shape}, array.tobytes()


def unpacked(entry: Mapping[str, Any], data: bytes) -> np.ndarray:
    """From the start of `data`."""
    count = math.prod(entry["shape"])
    return np.frombuffer(data, entry["dtype"], count).reshape(entry["shape"])


def write_tensors(
    target: str | os.PathLike[str], tensors: Mapping[str, np.ndarray], header: Mapping[str, Any]
) -> None:
    # safetensors writes an array's memory as it lies, whatever its strides say.
    arrays = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    write_atomically(target, safetensors.numpy.save(arrays, {"card": json.dumps(header)}))


def read_tensors(
    path: str | os.PathLike[str], unused: str | None = None
) -> tuple[dict[str, np.ndarray], Any]:
    """The arrays, but for those whose names match `unused`, and the header or None."""
    try:
        # Mapped, the file would count as memory beside the arrays.
        with safetensors.safe_open(path, "numpy", backend="pread") as file:
            header = json.loads((file.metadata() or {}).get("card", "null"))
            stored = file.keys()
            names = [name for name in stored if not (unused and re.search(unused, name))]
            return {name: file.get_tensor(name) for name in names}, header
    except (TypeError, AttributeError) as error:
        raise FewShotError(
            f"{path} holds a type of number that NumPy lacks ({error}). Save it in float32."
        ) from error
    except (OSError, ValueError, RecursionError, safetensors.SafetensorError) as error:
        raise FewShotError(
            f"Cannot read {path}: it is cut short, damaged or not a safetensors file ({error}). "
            "Copy it again from its source."
        ) from error
