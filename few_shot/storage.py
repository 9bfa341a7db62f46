"""Writing files so that a reader, or a crash, never meets half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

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
    except OSError as error:
        raise FewShotError(
            f"Cannot write {target}: {error.strerror or error}. "
            "Choose a writable folder on a disk with free space."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(target: str | os.PathLike[str], content: bytes) -> None:
    with atomic_path(target) as partial:
        partial.write_bytes(content)
