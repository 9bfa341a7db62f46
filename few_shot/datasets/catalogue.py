"""The data sets that can be asked for by name, and the way to a user's own."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from few_shot.datasets import cifar
from few_shot.datasets.mini_imagenet import mini_imagenet_splits
from few_shot.datasets.omniglot import omniglot_splits
from few_shot.datasets.own_data import own_splits
from few_shot.datasets.splits import UNSPLIT, ClassSplit, SplitChoice, Splits
from few_shot.datasets.strokes import glyph_splits
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings
from few_shot.settings import data_path

_PHOTOS = ImageSettings.imagenet(84)


class Source(NamedTuple):
    load: Callable[[str, ImageSettings, Path], Splits]
    default_settings: ImageSettings
    splits: tuple[str, ...] = ("standard",)


DATASETS = {
    "omniglot": Source(omniglot_splits, ImageSettings(), ("standard", "vinyals")),
    "glyphs": Source(glyph_splits, ImageSettings()),
    "miniImageNet": Source(mini_imagenet_splits, _PHOTOS),
    **{name: Source(partial(cifar.cifar_splits, name), cifar.SETTINGS) for name in cifar.HELD_OUT},
}


def find_source(dataset: str | os.PathLike[str], choice: SplitChoice | None = None) -> Source:
    """A name comes before a folder of that name, which "./NAME" reaches."""
    if isinstance(dataset, str) and dataset in DATASETS:
        return DATASETS[dataset]
    path = os.path.abspath(os.path.expanduser(dataset))  # noqa: PTH100, PTH111  These never raise.
    if not dataset or not os.path.exists(path):  # noqa: PTH110
        raise FewShotError(
            f"--dataset must be one of {', '.join(DATASETS)}, or a table, folder or zip that "
            f"exists, not {os.fspath(dataset)!r}."
        )

    def load(split: str, settings: ImageSettings, data: Path) -> Splits:
        return own_splits(Path(path), split, settings, choice or SplitChoice())

    return Source(load, _PHOTOS, ("standard", UNSPLIT))


def load_splits(
    dataset: str | os.PathLike[str],
    split: str = "standard",
    settings: ImageSettings | None = None,
    data: str | os.PathLike[str] | None = None,
    *,
    seed: int = 0,
    stored: ClassSplit | None = None,
    min_images: int = 2,
    for_scoring: bool = False,
    encoding: str | None = None,
) -> Splits:
    """The parts of one of the `DATASETS`, or of a folder, zip or table of your own.

    `settings` defaults to what suits the data set, and `data` to DATA_PATH. Missing data raises
    FewShotError here, before any part is asked for. The rest matters only for your own data:

    split: "all" makes every class a test class.
    seed: deals the classes to the parts that have no folder.
    stored: an earlier result's `class_split`, which is followed if it was made from this data set.
    min_images: a class with fewer is named and left out before the classes are dealt.
    for_scoring: nothing will be trained, so an unsplit data set gets the split "all", unless
        `stored` was made from it.
    encoding: of tables, and of the names in a zip, where it is not UTF-8.
    """
    source = find_source(dataset, SplitChoice(seed, stored, min_images, for_scoring, encoding))
    if split not in source.splits:
        raise FewShotError(
            f"{dataset} has no split {split!r}. Use --split {' or '.join(source.splits)}."
        )
    return source.load(split, settings or source.default_settings, data_path(data))
