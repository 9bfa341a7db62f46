"""The errors that a user can mend."""

import importlib
from collections.abc import Sequence
from types import ModuleType


class FewShotError(ValueError):
    """Bad input or a missing piece. The message names the cause and the remedy."""


class DiskError(FewShotError):
    """A file cannot be written or read, through no fault of what it holds."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FewShotError(
            f"{purpose} needs {module}, which could not be imported ({error}). "
            f'In the few-shot-paddle folder, run: pip install ".[{extra}]"'
        ) from error


def some_of(names: Sequence[str], most: int = 100) -> str:
    """Names for a message. Quoted, so that none can steer the terminal."""
    return first_of([repr(name) for name in names], most)


def first_of(items: Sequence[str], most: int, separator: str = ", ") -> str:
    more = [f"and {len(items) - most} more"] if len(items) > most else []
    return separator.join([*items[:most], *more])
