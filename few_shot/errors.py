"""The errors that a user can mend."""

import importlib
from types import ModuleType


class FewShotError(ValueError):
    """Bad input or a missing piece. The message names the cause and the remedy."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FewShotError(
            f"{purpose} needs {module}, which could not be imported ({error}). "
            f'In the few-shot-paddle folder, run: pip install ".[{extra}]"'
        ) from error
