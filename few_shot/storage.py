"""Atomic writes, so that nobody meets half a file; and tensors with a JSON header in one file."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from few_shot.errors import FewShotError


@contextmanager
def atomic_path(target: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to. It replaces `target` when the block ends well, and vanishes otherwise."""
    target = Path(target)
    partial = target.parent / f".{target.name}.{os.getpid()}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)
        _sync_folder(target.parent)
    except OSError as error:
        raise FewShotError(
            f"Cannot write {target}: {error.strerror or error}. "
            "Choose a writable folder on a disk with free space."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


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


def write_atomically(target: str | os.PathLike[str], content: bytes) -> None:
    with atomic_path(target) as partial:
        partial.write_bytes(content)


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
