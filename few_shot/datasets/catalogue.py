"""The data sets that can be asked for by name."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from few_shot.datasets.glyphs import glyph_splits
from few_shot.datasets.images import ImageSettings
from few_shot.datasets.mini_imagenet import mini_imagenet_splits
from few_shot.datasets.omniglot import omniglot_splits
from few_shot.datasets.splits import Splits
from few_shot.errors import FewShotError
from few_shot.settings import data_path


class Source(NamedTuple):
    load: Callable[[str, ImageSettings, Path], Splits]
    default_settings: ImageSettings
    splits: tuple[str, ...] = ("standard",)


DATASETS = {
    "omniglot": Source(omniglot_splits, ImageSettings(), ("standard", "vinyals")),
    "glyphs": Source(glyph_splits, ImageSettings()),
    "miniImageNet": Source(mini_imagenet_splits, ImageSettings("photo", 84, 3)),
}


def find_source(dataset: str) -> Source:
    if dataset not in DATASETS:
        raise FewShotError(f"--dataset must be one of {', '.join(DATASETS)}, not {dataset!r}.")
    return DATASETS[dataset]


def load_splits(
    dataset: str,
    split: str = "standard",
    settings: ImageSettings | None = None,
    data: str | os.PathLike[str] | None = None,
) -> Splits:
    """The train, validation and test classes of "omniglot", "glyphs" or "miniImageNet".

    `settings` defaults to what suits the data set, and `data` to DATA_PATH. Missing data raises
    FewShotError here, before any part is asked for.
    """
    source = find_source(dataset)
    if split not in source.splits:
        raise FewShotError(
            f"{dataset} has no split {split!r}. Use --split {' or '.join(source.splits)}."
        )
    return source.load(split, settings or source.default_settings, data_path(data))
