"""Dealing classes out to train, validation and test."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

# For each part, its classes' names and their origins. It is plain JSON, to be stored with a run.
ClassSplit = Mapping[str, Mapping[str, str]]

FEWEST_WAYS = 2
_USUAL_WAYS = 5
_HELD_OUT_SHARE = 0.2


class SplitChoice(NamedTuple):
    """How to split a user's classes. `load_splits` describes the fields."""

    seed: int = 0
    stored: ClassSplit | None = None
    min_images: int = 2
    for_scoring: bool = False


def shuffled(names: Iterable[str], seed: int) -> list[str]:
    """A hash shuffles alike under every version of NumPy and Python."""

    def rank(name: str) -> bytes:
        return hashlib.sha256(f"{seed}{name}".encode(errors="surrogatepass")).digest()

    return sorted(names, key=rank)


def hold_out(names: Iterable[str], parts: Sequence[str], seed: int) -> dict[str, list[str]]:
    """Give each of `parts` a fifth of the classes, and "train" the rest.

    A part gets up to a quarter if that brings it nearer to five ways, and never fewer than two.
    """
    order = shuffled(names, seed)
    each = max(FEWEST_WAYS, round(len(order) * _HELD_OUT_SHARE), min(_USUAL_WAYS, len(order) // 4))
    held = {part: sorted(order[i * each : (i + 1) * each]) for i, part in enumerate(parts)}
    return {"train": sorted(order[len(parts) * each :]), **held}
