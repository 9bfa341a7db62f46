"""Reading many images into a `ClassSet`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from few_shot.datasets.cache import cached_classes, file_stamps
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.images import ImageSettings, prepare_pixels
from few_shot.datasets.pixel_store import new_pixels

Item = TypeVar("Item")


def read_classes(
    title: str,
    items_by_class: Mapping[str, Sequence[Item]],
    settings: ImageSettings,
    pixels_of: Callable[[Item], np.ndarray],
) -> ClassSet:
    """Call `pixels_of`, which gives uint8 [C,H,W], on every item, under a progress bar."""
    items = [item for members in items_by_class.values() for item in members]
    pixels = new_pixels((len(items), *settings.shape))
    with tqdm(items, title, unit=" images", leave=False, disable=None) as progress:
        for index, item in enumerate(progress):
            pixels[index] = pixels_of(item)
    counts = [len(members) for members in items_by_class.values()]
    return ClassSet.from_names(pixels, counts, list(items_by_class), settings)


def read_class_files(
    label: str, files_by_class: Mapping[str, Sequence[Path]], settings: ImageSettings
) -> ClassSet:
    """Image files as classes, through the cache, where `label` starts the file's name."""

    def build() -> ClassSet:
        return read_classes(
            f"Reading {label}",
            files_by_class,
            settings,
            lambda file: prepare_pixels(file, settings),
        )

    stamps = [(name, file_stamps(files)) for name, files in files_by_class.items()]
    return cached_classes(label, stamps, settings, build)
