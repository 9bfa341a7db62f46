"""Reading many images into a `ClassSet`, through a cache, so that only the first start decodes."""

import hashlib
import json
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from tqdm import tqdm

from few_shot.datasets.class_set import ClassSet, fits_in_memory, new_pixels
from few_shot.errors import FewShotError
from few_shot.images.decoding import read_each
from few_shot.images.preparing import ImageSettings, prepare_pixels
from few_shot.images.sources import DataFile, file_stamps
from few_shot.storage import atomic_path, private_cache

log = logging.getLogger(__name__)

# Raise this when the same files and settings come to give other pixels.
_VERSION = 3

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
        for index, image in enumerate(read_each(progress, pixels_of)):
            pixels[index] = image
    counts = [len(members) for members in items_by_class.values()]
    return ClassSet.from_names(pixels, counts, list(items_by_class), settings)


def read_class_files(
    label: str, files_by_class: Mapping[str, Sequence[Path | DataFile]], settings: ImageSettings
) -> ClassSet:
    """Image files as classes, through the cache, where `label` starts the file's name."""
    stamps = [
        (name, [file_stamps([file]) if isinstance(file, Path) else file.stamp() for file in files])
        for name, files in files_by_class.items()
    ]
    pixels_of = partial(prepare_pixels, settings=settings)
    title = f"Reading {label}"
    return cached_classes(
        label, stamps, settings, lambda: read_classes(title, files_by_class, settings, pixels_of)
    )


def cached_classes(
    label: str, source: object, settings: ImageSettings, build: Callable[[], ClassSet]
) -> ClassSet:
    """What `build` returns, which is unrotated classes, from the cache if it is there and whole.

    `source` is any JSON value that changes whenever the images do. There is no lock: commands that
    fill the cache at once write the same content, and each puts it in place in one step.
    """
    key = hashlib.sha256(json.dumps([_VERSION, source, asdict(settings)]).encode()).hexdigest()
    file = private_cache("datasets") / f"{label}-{settings.size}-{key[:16]}.safetensors"
    try:
        return _read(file, settings)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, SafetensorError, ValueError, KeyError, TypeError):
        log.warning("The cache file %s is damaged, and will be rebuilt.", file)
    classes = build()
    try:
        _write(file, classes)
    except FewShotError as error:
        log.warning("Going on without a cache, whose folder FEW_SHOT_CACHE sets. %s", error)
    return classes


def _read(file: Path, settings: ImageSettings) -> ClassSet:
    with safe_open(file, "numpy") as stored:
        header, shape = stored.metadata(), tuple(stored.get_slice("pixels").get_shape())
        if fits_in_memory(shape):
            pixels = stored.get_tensor("pixels")
        else:  # The only tensor ends the file.
            pixels = np.memmap(file, np.uint8, "r", file.stat().st_size - math.prod(shape), shape)
    counts, names = json.loads(header["counts"]), json.loads(header["names"])
    classes = ClassSet.from_names(pixels, counts, names, settings)
    if classes.fingerprint() != header["fingerprint"]:
        raise ValueError("the content does not match its fingerprint")
    return classes


def _write(file: Path, classes: ClassSet) -> None:
    """A safetensors file, by hand: some releases of the library copy the pixels into memory."""
    pixels = np.ascontiguousarray(classes.pixels)
    metadata = {
        "counts": json.dumps(classes.counts.tolist()),
        "names": json.dumps(classes.names),
        "fingerprint": classes.fingerprint(),
    }
    tensor = {"dtype": "U8", "shape": pixels.shape, "data_offsets": [0, pixels.size]}
    header = json.dumps(
        {"__metadata__": metadata, "pixels": tensor}, separators=(",", ":")
    ).encode()
    with atomic_path(file, private=True) as written, written.open("wb") as stream:
        stream.write(len(header).to_bytes(8, "little") + header)
        stream.write(pixels.data)
