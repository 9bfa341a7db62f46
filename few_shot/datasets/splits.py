"""A data set's train, validation and test classes: their names, and dealing classes to them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from few_shot.datasets.class_set import ClassSet
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings

PARTS = ("train", "val", "test")
UNSPLIT = "all"

# For each part, its classes' names and their origins. It is plain JSON, to be stored with a run.
ClassSplit = Mapping[str, Mapping[str, str]]

FEWEST_WAYS = 2
_USUAL_WAYS = 5
_HELD_OUT_SHARE = 0.2

_USUAL_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_PART_OF_WORD = _USUAL_WORDS | {
    **dict.fromkeys(("base", "background", "训练集"), "train"),
    **dict.fromkeys(("dev", "eval", "验证集"), "val"),
    **dict.fromkeys(("novel", "evaluation", "测试集"), "test"),
}
_FILLERS = re.compile("images?|imgs?|data|set|dataset|split|list|labels?|classes|meta")


@dataclass(frozen=True)
class Splits:
    """Three sets of classes that share no origin.

    read_part: gives the unrotated classes of "train", "val" or "test".
    rotatable: whether a turned image counts as another class, as for characters and not for photos.
    class_split: for a user's data, the classes of each part, to be stored with a run.
    files: for data that users lay out themselves, the files of each class, to name in messages.
    """

    dataset: str
    split: str
    settings: ImageSettings
    read_part: Callable[[str], ClassSet] = field(repr=False)
    rotatable: bool = False
    class_split: ClassSplit = field(default_factory=dict, repr=False)
    files: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.settings.patch:
            raise FewShotError(
                "`defects` compares parts with good ones, and has no episodes. Score it with "
                "--support DIR --test DIR. To train or score its network, use dinov2-small."
            )

    def part(self, name: str, rotate: bool = True) -> ClassSet:
        """Build the "train", "val" or "test" classes. `rotate` has no effect on photos."""
        if name not in PARTS:
            raise FewShotError(f"The part must be one of {', '.join(PARTS)}, not {name!r}.")
        classes = self.read_part(name)
        return classes.with_rotations() if rotate and self.rotatable else classes


class SplitChoice(NamedTuple):
    """How to read and split a user's classes. `load_splits` describes the fields."""

    seed: int = 0
    stored: ClassSplit | None = None
    min_images: int = 2
    for_scoring: bool = False
    encoding: str | None = None


def part_named(name: str) -> str | None:
    """The part that a name such as "valid", "train_list" or "images_evaluation" stands for."""
    part, rest = _part_and_rest(name)
    return None if rest else part


def part_within(name: str) -> str | None:
    """The part that a name such as "test1" or "my_train" hints at."""
    return _part_and_rest(name)[0]


def parts_among(names: Iterable[str]) -> dict[str, str]:
    """The part of each of these neighbours that has one.

    "seg_train" and "base" could be classes, so they count only beside their like: "seg_test".
    """
    found = {name: _part_and_rest(name) for name in names}
    alike: dict[tuple[str, ...], set[str | None]] = defaultdict(set)
    for part, rest in found.values():
        alike[rest] |= {part} - {None}
    return {
        name: part
        for name, (part, rest) in found.items()
        if part and (len(alike[rest]) > 1 or (not rest and _USUAL_WORDS.keys() & _words(name)))
    }


@lru_cache(4096)
def _part_and_rest(name: str) -> tuple[str | None, tuple[str, ...]]:
    words = _words(name)
    parts = [_PART_OF_WORD[word] for word in words if word in _PART_OF_WORD]
    rest = (word for word in words if word not in _PART_OF_WORD and not _FILLERS.fullmatch(word))
    return parts[0] if len(parts) == 1 else None, tuple(rest)


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]|set$)", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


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
