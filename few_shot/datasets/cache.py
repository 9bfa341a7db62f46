"""Prepared images, kept in the cache folder so that only the first start decodes them."""

import hashlib
import json
import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.images import ImageSettings
from few_shot.datasets.pixel_store import fits_in_memory
from few_shot.errors import FewShotError
from few_shot.settings import cache_path
from few_shot.storage import atomic_path

log = logging.getLogger(__name__)

# Raise this when the same files and settings come to give other pixels.
_VERSION = 1


def cached_classes(
    label: str, source: object, settings: ImageSettings, build: Callable[[], ClassSet]
) -> ClassSet:
    """What `build` returns, which is unrotated classes, from the cache if it is there and whole.

    `source` is any JSON value that changes whenever the images do. There is no lock: commands that
    fill the cache at once write the same content, and each puts it in place in one step.
    """
    key = hashlib.sha256(json.dumps([_VERSION, source, asdict(settings)]).encode()).hexdigest()
    file = cache_path() / "datasets" / f"{label}-{settings.size}-{key[:16]}.safetensors"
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


def file_stamps(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    """A `source` for `cached_classes` that notices changed files without reading them."""
    try:
        stats = ((file, file.stat()) for file in files)
        return [(str(file.absolute()), stat.st_size, stat.st_mtime_ns) for file, stat in stats]
    except OSError as error:
        raise FewShotError(
            f"Cannot read {error.filename}: {error.strerror}. Restore the file, or remove it."
        ) from error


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
    with atomic_path(file) as partial, partial.open("wb") as stream:
        stream.write(len(header).to_bytes(8, "little") + header)
        stream.write(pixels.data)
