"""Omniglot's two splits. Characters are split first and rotated afterwards."""

from pathlib import Path

import numpy as np

from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.omniglot_files import SUBSETS, find_subset, read_subset
from few_shot.datasets.splits import Splits
from few_shot.images.preparing import ImageSettings

_VALIDATION_ALPHABETS = {
    "standard": {"Bengali", "Early_Aramaic", "Hebrew", "Tagalog"},
    "vinyals": {"Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)"},
}
# The papers test on the last 423 evaluation characters by name, which cuts one alphabet in two.
_FIRST_VINYALS_TEST_CHARACTER = "Gurmukhi/character42"


def omniglot_splits(split: str, settings: ImageSettings, data: Path) -> Splits:
    sources = {subset: find_subset(data, subset, settings) for subset in SUBSETS}
    subsets = {subset: read_subset(sources[subset], subset, settings) for subset in SUBSETS}
    names = [name for classes in subsets.values() for name in classes.names]
    parts = np.array([_part_of(name, key, split) for key in SUBSETS for name in subsets[key].names])
    characters = ClassSet.from_names(
        np.concatenate([classes.pixels for classes in subsets.values()]),
        [count for classes in subsets.values() for count in classes.counts],
        names,
        settings,
    )

    def read_part(part: str) -> ClassSet:
        return characters.select(np.flatnonzero(parts == part))

    return Splits("omniglot", split, settings, read_part, rotatable=True)


def _part_of(character: str, subset: str, split: str) -> str:
    if subset == "background":
        return "val" if character.partition("/")[0] in _VALIDATION_ALPHABETS[split] else "train"
    return "train" if split == "vinyals" and character < _FIRST_VINYALS_TEST_CHARACTER else "test"
