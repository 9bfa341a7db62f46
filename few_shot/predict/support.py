"""From labelled images to examples, which hold all that a classifier needs of them."""

import hashlib
import io
import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from PIL import ImageOps
from tqdm import tqdm

from few_shot.core import features
from few_shot.datasets.decoding import (
    FileSource,
    ImageSource,
    decode_image,
    read_each,
)
from few_shot.datasets.files import DataFile
from few_shot.datasets.images import CropWatch, ImageSettings, normalise, prepare_pixels
from few_shot.datasets.likeness import BLANK, complaint
from few_shot.predict.ahead import ahead
from few_shot.predict.familiarity import is_blank
from few_shot.predict.names import as_text
from few_shot.predict.sources import Label, Labelled

log = logging.getLogger(__name__)

_THUMBNAIL_SIDE = 128
_LEAST_SIDE_AHEAD = 64  # Smaller images spend their time in Python, which threads cannot share.

Extract = Callable[[list[np.ndarray]], np.ndarray]  # prepared images -> their features


@dataclass(frozen=True, eq=False)
class Example:
    """One labelled image of a classifier.

    name: its own among the examples: its path within the folder that was fitted, or as given.
    path: where it was read from, or None for an image in memory.
    thumbnail: a JPEG file of at most 128×128.
    """

    name: str
    label: Label
    path: str | None
    thumbnail: bytes = field(repr=False)
    number: int = field(repr=False)  # in the order of arrival
    file_hash: str | None = field(repr=False)
    pixel_hash: str = field(repr=False)  # of the prepared image, which copies share
    blank: bool = field(repr=False)
    features: np.ndarray = field(repr=False)

    @property
    def order(self) -> tuple[Any, ...]:
        """By class and then by file name, since a method may depend on the order."""
        path = PurePath(self.path or "")
        return self.label, path.name, path.parts, self.number


class _CropNote(CropWatch):
    dropped = 0.0

    def see(self, source: ImageSource, dropped: float) -> None:
        self.dropped = dropped


class ImageReader:
    """Warns once, since such images get confident wrong answers and no error."""

    def __init__(self, settings: ImageSettings, invert: bool) -> None:
        self.settings, self.invert = settings, invert
        self._watching, self._crops = True, CropWatch()

    def read(self, source: ImageSource) -> np.ndarray:
        """float32 [C,H,W]"""
        return self._watched(lambda: self._prepared(source))

    def each(self, sources: Iterable[ImageSource]) -> Iterator[Callable[[], np.ndarray]]:
        """For each source, a call that stands for `read`. Make it before asking for the next."""
        if self.settings.size < _LEAST_SIDE_AHEAD:
            return (partial(self.read, source) for source in sources)
        return (partial(self._watched, prepared) for prepared in ahead(self._prepared, sources))

    def _prepared(self, source: ImageSource) -> tuple[ImageSource, np.ndarray, "_CropNote"]:
        pixels = prepare_pixels(source, self.settings, self.invert, note := _CropNote())
        return source, normalise(pixels, self.settings), note

    def _watched(self, prepared: Callable[[], tuple]) -> np.ndarray:
        """On the caller's thread, so that a warning names the first image that deserves it."""
        source, image, note = prepared()
        self._crops.see(source, note.dropped)
        if self._watching and (warning := complaint(image, self.settings, self.invert)):
            is_file = isinstance(source, FileSource)
            self._watching = is_file and warning == BLANK  # Each blank file is worth its name.
            log.warning(warning, source if is_file else "An image")
        return image


def make_examples(
    given: Labelled,
    extract: Extract,
    reader: ImageReader,
    known: Collection[Example] = (),
    names: Sequence[str] | None = None,
) -> list[Example]:
    """An image that is among `known`, under whatever name, is not embedded again.

    All images are opened before any is embedded, so that a damaged one wastes no long wait.
    """
    by_file = {example.file_hash: example for example in known if example.file_hash}
    by_pixels = {example.pixel_hash: example.features for example in known}
    sources = [*map(_rereadable, given.sources)]

    def look_at(source: ImageSource) -> tuple[str | None, bytes]:
        old = by_file.get(file_hash := _file_hash(source) or "")
        return file_hash or None, old.thumbnail if old else thumbnail_of(source, reader)

    seen = list(read_each(progress(sources, "Opening"), look_at))
    new = [source for source, (key, _) in zip(sources, seen, strict=True) if key not in by_file]
    embedded = _embedded(new, extract, reader, by_pixels)
    examples = []
    for index, (source, (file_hash, thumbnail)) in enumerate(zip(sources, seen, strict=True)):
        old = by_file.get(file_hash or "")
        found = (old.pixel_hash, old.blank, old.features) if old else next(embedded)
        name, label = names[index] if names else name_of(source), given.labels[index]
        examples.append(Example(name, label, path_of(source), thumbnail, index, file_hash, *found))
    return examples


def after(earlier: Collection[Example], new: Iterable[Example]) -> list[Example]:
    """`new`, numbered on from `earlier`, and each under a name that no other has."""
    taken, placed = {example.name for example in earlier}, []
    copies: dict[str, Iterator[int]] = {}
    for number, example in enumerate(new, max((each.number for each in earlier), default=0) + 1):
        name = wanted = example.name or f"image {number}"
        while name in taken:
            name = f"{wanted} ({next(copies.setdefault(wanted, count(2)))})"
        taken.add(name)
        placed.append(replace(example, name=name, number=number))
    return placed


def progress(items: Iterable[Any], title: str, total: int | None = None) -> Iterable[Any]:
    """With a bar, on a terminal and if it takes long."""
    return tqdm(items, title, total, unit=" images", leave=False, disable=None, delay=2)


def path_of(source: ImageSource) -> str | None:
    if not isinstance(source, FileSource):
        return None
    return str(PurePath(str(source) if isinstance(source, DataFile) else source))


def pixel_hash(image: np.ndarray) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()[:32]


def _embedded(
    sources: Sequence[ImageSource],
    extract: Extract,
    reader: ImageReader,
    known: Mapping[str, np.ndarray],
) -> Iterator[tuple[str, bool, np.ndarray]]:
    """For each image, the last three fields of its Example."""
    images = read_each(
        progress(reader.each(sources), "Embedding", len(sources)), lambda read: read()
    )
    while batch := list(islice(images, features.batch_size(reader.settings.size))):
        keys = [*map(pixel_hash, batch)]
        new = [image for image, key in zip(batch, keys, strict=True) if key not in known]
        found = iter(extract(new) if new else ())
        for key, blank in zip(keys, is_blank(np.stack(batch)), strict=True):
            yield key, bool(blank), known[key] if key in known else next(found)


def thumbnail_of(source: ImageSource, reader: ImageReader) -> bytes:
    bits = reader.settings.bit_depth
    image = decode_image(source, "RGB", reader.invert, bit_depth=bits, least_side=_THUMBNAIL_SIDE)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    # There and back, so that white strokes on nothing get a black ground.
    (ImageOps.invert(image) if reader.invert else image).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def _rereadable(source: Any) -> ImageSource:
    is_stream = hasattr(source, "read") and not getattr(source, "seekable", bool)()
    return io.BytesIO(source.read()) if is_stream else source


def _file_hash(source: ImageSource) -> str | None:
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):  # noqa: PTH113
        source = DataFile((), Path(source))
    return source.digest()[:32] if isinstance(source, DataFile) else None


def name_of(source: ImageSource) -> str:
    if isinstance(source, DataFile):
        return as_text(source.name)
    return as_text(PurePath(source).as_posix()) if isinstance(source, str | os.PathLike) else ""
