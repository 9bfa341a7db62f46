"""CIFAR-FS and FC100: two splits of CIFAR-100's classes, read from its official binary files."""

import tarfile
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from few_shot.datasets.cache import cached_classes, read_classes
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.splits import Splits
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings, prepare_pixels
from few_shot.images.sources import file_stamps

ARCHIVE = "cifar-100-binary.tar.gz"
SETTINGS = ImageSettings.imagenet(32)

_FOLDER = "cifar-100-binary"
_FILES = ("train.bin", "test.bin", "fine_label_names.txt")
_CLASSES, _IMAGES_A_CLASS = 100, 600
_RECORD = 2 + 3 * 32 * 32  # The superclass, the class, and three planes.

# Bertinetto et al. 2019, and Oreshkin et al. 2018. All other classes are for training.
HELD_OUT = {
    "cifar-fs": {
        "val": (
            "beaver beetle butterfly camel cattle crab crocodile flatfish lamp maple_tree "
            "motorcycle otter sea shark television tractor"
        ),
        "test": (
            "baby bed bicycle chimpanzee fox leopard man pickup_truck plain poppy rocket rose "
            "snail sweet_pepper table telephone wardrobe whale woman worm"
        ),
    },
    "fc100": {
        "val": (
            "bear camel cattle chimpanzee crab elephant hamster kangaroo leopard lion lobster "
            "mouse rabbit shrew snail spider squirrel tiger wolf worm"
        ),
        "test": (
            "baby beaver bee beetle boy butterfly caterpillar cockroach dolphin fox girl man "
            "otter porcupine possum raccoon seal skunk whale woman"
        ),
    },
}


def cifar_splits(dataset: str, split: str, settings: ImageSettings, data: Path) -> Splits:
    source = find_cifar(data)
    if source is None:
        raise FewShotError(
            f"CIFAR-100 is missing: {data} has neither {ARCHIVE} nor the folder {_FOLDER}. "
            f"Run `few-shot prepare --dataset {dataset}`, or name another folder with --data DIR "
            "or FEW_SHOT_DATA. The Python version is a pickle, which is not read."
        )
    part_of = {name: part for part, names in HELD_OUT[dataset].items() for name in names.split()}
    every_class = cache(lambda: read_cifar(source))

    def pixels_of(planes: np.ndarray) -> np.ndarray:
        if settings == SETTINGS:
            return planes
        return prepare_pixels(planes.transpose(1, 2, 0), settings)

    def build(part: str) -> ClassSet:
        own = {name: x for name, x in every_class().items() if part_of.get(name, "train") == part}
        return read_classes(f"Reading {dataset}", own, settings, pixels_of)

    def read_part(part: str) -> ClassSet:
        stamps = file_stamps([source / name for name in _FILES] if source.is_dir() else [source])
        classes = cached_classes(f"{dataset}-{part}", stamps, settings, lambda: build(part))
        # So that a model of these is not thought to have seen somebody else's "apple".
        return replace(classes, origins=tuple(f"cifar-100/{name}" for name in classes.names))

    return Splits(dataset, split, settings, read_part)


def find_cifar(data: Path) -> Path | None:
    """The unpacked folder if it is whole, else the archive."""
    if all((data / _FOLDER / name).is_file() for name in _FILES):
        return data / _FOLDER
    return data / ARCHIVE if (data / ARCHIVE).is_file() else None


def read_cifar(source: Path) -> dict[str, list[np.ndarray]]:
    """Each class's images, uint8 [3,32,32], sorted so that a repacked copy gives the same."""
    try:
        train, test, names = _contents(source)
        records = np.frombuffer(train + test, np.uint8).reshape(-1, _RECORD)
        classes = {
            name: sorted(records[records[:, 1] == number, 2:].reshape(-1, 3, 32, 32), key=bytes)
            for number, name in enumerate(names.decode().split())
        }
        if [len(images) for images in classes.values()] != [_IMAGES_A_CLASS] * _CLASSES:
            raise ValueError(f"it lacks {_CLASSES} classes of {_IMAGES_A_CLASS} images")
    except (OSError, EOFError, KeyError, ValueError, tarfile.TarError, zlib.error) as error:
        raise FewShotError(
            f"{source} is not the whole of CIFAR-100's binary version ({error}). "
            "Remove it, and run `few-shot prepare --dataset cifar-fs`."
        ) from error
    return classes


def _contents(source: Path) -> list[bytes]:
    if source.is_dir():
        return [(source / name).read_bytes() for name in _FILES]
    found = {}
    with tarfile.open(source) as archive:
        for member in archive:
            name = Path(member.name).name
            if name in _FILES and (stream := archive.extractfile(member)):
                found[name] = stream.read()
    return [found[name] for name in _FILES]
