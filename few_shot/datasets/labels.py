"""What may be the label of a class."""

import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from few_shot.errors import FewShotError
from few_shot.images.sources import from_tensor

Label = str | int | float

_MAX_NAME_LENGTH = 255


def as_label(label: Any) -> Label:
    plain = from_tensor(label)
    if isinstance(plain, np.generic | np.ndarray) and plain.size == 1:  # Paddle's are [N,1].
        plain = plain.item()
    if not isinstance(plain, Label) or plain != plain:  # NaN is how tables mark a missing label.
        raise FewShotError(f"A label must be text or a number, not {label!r}.")
    if isinstance(plain, str) and "\0" in plain:
        raise FewShotError(f"The label {plain!r} holds a NUL character. Remove it.")
    return plain


def typed_label(given: Label, classes: Sequence[Label]) -> Label:
    """The class that a person means, or a new one. Classes from Python may be numbers."""
    text = unicodedata.normalize("NFC", str(given)).strip()
    known = {unicodedata.normalize("NFC", str(each)): each for each in classes}
    for spelling in (str(given), text):
        if spelling in known:
            return known[spelling]
    is_plain = not any(unicodedata.category(char) in ("Cc", "Cs") for char in text)
    if not (0 < len(text) <= _MAX_NAME_LENGTH and is_plain):
        raise FewShotError(f"A class's name is one line of 1 to {_MAX_NAME_LENGTH} characters.")
    for kind in {type(each) for each in classes} & {int, float}:
        with suppress(ValueError):
            return kind(text)
    return text


def sorted_labels(labels: Iterable[Label]) -> list[Label]:
    try:
        return sorted(dict.fromkeys(labels))
    except TypeError as error:
        raise FewShotError("The labels mix text and numbers. Use one or the other.") from error
