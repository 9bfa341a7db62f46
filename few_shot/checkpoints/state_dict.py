"""What the readers of `.pth` and `.pdparams` files share."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from few_shot.checkpoints.card import Card
from few_shot.errors import FewShotError

_WRAPPERS = ("model", "state_dict", "model_state_dict")


class StateDict(NamedTuple):
    tensors: dict[str, np.ndarray]  # under the file's own names
    card: Card | None  # only in files that we wrote
    version: int = 0  # of the card's format


def unwrap(content: Any, path: Path, remedy: str) -> Mapping[Any, Any]:
    """The state dict, which may lie inside a training checkpoint."""
    if not isinstance(content, Mapping):
        raise FewShotError(f"{path} holds no state dict. {remedy}")
    inner = (content[key] for key in _WRAPPERS if isinstance(content.get(key), Mapping))
    return next(inner, content)


def checked_state(entries: Mapping[Any, Any], card: Any, path: Path, remedy: str) -> StateDict:
    """`entries`, if all are named arrays, with the card whose JSON text is `card`, if any."""
    for name, value in entries.items():
        if not isinstance(name, str) or not isinstance(value, np.ndarray):
            raise FewShotError(f"In {path}, the entry {name!r} is not a named tensor. {remedy}")
    if card is None:
        return StateDict(dict(entries), None)
    try:
        header = json.loads(card)
    except (TypeError, ValueError, RecursionError) as error:
        raise damaged(path, error) from error
    return StateDict(dict(entries), Card.from_json(header, path), header["format"])


def damaged(path: Path, error: Exception) -> FewShotError:
    if isinstance(error, PermissionError):
        return FewShotError(f"Cannot read {path}: {error.strerror}. Check its permissions.")
    return FewShotError(
        f"Cannot read {path}: it is cut short, damaged or not a file of weights "
        f"({type(error).__name__}). Copy it again from its source."
    )


def forbidden(path: Path, what: str, remedy: str) -> FewShotError:
    return FewShotError(
        f"{path} holds more than weights ({what}), and opening it could run its code. "
        f"If you trust it, load it where it was made. {remedy}"
    )
