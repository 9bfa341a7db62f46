"""The one way from images to features."""

import hashlib
import io
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ImageOps
from tqdm import tqdm

from few_shot.cache import key_of
from few_shot.checkpoints.loading import ModelSource, as_model
from few_shot.checkpoints.model import Model
from few_shot.checkpoints.packing import backbone_hash, code_hash, dtype_of
from few_shot.core import features
from few_shot.core.learner import Learner
from few_shot.core.weights import stored_tensors
from few_shot.datasets.queries import Images, each_image, name_of, path_of, rereadable
from few_shot.embed.ahead import ahead
from few_shot.embed.embedding import Embedding, EmbeddingCache
from few_shot.embed.surface import surface_of
from few_shot.errors import FewShotError
from few_shot.images.decoding import UnreadableError, decode_image
from few_shot.images.likeness import complaint
from few_shot.images.preparing import (
    ImageSettings,
    decode_for,
    fit_pixels,
    normalise,
    prepare_image,
)
from few_shot.images.sources import DataFile, ImageSource
from few_shot.ops.precision import arithmetic
from few_shot.storage import atomic_path
from few_shot.text import as_text
from few_shot.utils import require_dynamic_mode

log = logging.getLogger(__name__)

# Two grey levels on the widest scale of prepared images, which is ±2.6.
BLANK_RANGE = 0.04

_THUMBNAIL_SIDE = 128
_LEAST_SIDE_AHEAD = 64  # Smaller images spend their time in Python, which threads cannot share.


class Embeddings(NamedTuple):
    """Of N images.

    paths: None for an image in memory.
    features: [N,F]
    patches: [N,h,w,D], if they were asked for.
    """

    paths: list[str | None]
    features: np.ndarray
    patches: np.ndarray | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a NumPy file with the same names, which `numpy.load` opens without a pickle."""
        arrays = {
            "paths": np.array([each or "" for each in self.paths], str),
            "features": self.features,
        }
        arrays |= {} if self.patches is None else {"patches": self.patches}
        with atomic_path(path) as written, written.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]


class Encoder:
    """A model's backbone, with its way of preparing images.

        features = Encoder("photos").embed("pile/").features

    `model` and `options` are what `load_model` takes, or `model` is what it returns. The model is
    loaded on first use. With `cache`, the features of files are kept for later commands.
    """

    def __init__(
        self,
        model: ModelSource | partial[Model],
        *,
        invert: bool = False,
        cache: bool = True,
        **options: Any,
    ) -> None:
        self.invert, self.cache = bool(invert), cache
        self.embedded = 0  # how many images have gone through the backbone
        self._source, self._options = model, options
        self._has_complained = False

    @cached_property
    def model(self) -> Model:
        if isinstance(self._source, partial):
            return self._source()
        return as_model(self._source, **self._options)

    @property
    def learner(self) -> Learner:
        return self.model.learner

    @property
    def settings(self) -> ImageSettings:
        return self.model.card.images

    def with_bit_depth(self, bits: int | None) -> "Encoder":
        if bits == self.settings.bit_depth:
            return self
        other, card = copy(self), self.model.card
        other.model = Model(
            self.learner, replace(card, images=replace(card.images, bit_depth=bits))
        )
        return other

    def sources(self, images: Images) -> Iterable[ImageSource]:
        """A folder, one image or many, one by one."""
        return each_image(images, are_grey=self.settings.channels == 1)

    def embed(
        self, images: Images, patches: bool = False, errors: list[dict[str, Any]] | None = None
    ) -> Embeddings:
        """`images` is a folder, one image, or many. An array's colours are in the order RGB.

        An image that cannot be read is an error, unless `errors` is a list to note it in.
        """
        sources = [*map(rereadable, self.sources(images))]
        encoder = self.with_bit_depth(self.settings.with_depth_of(sources).bit_depth)
        if errors is None:
            found = encoder.all(sources, patches)
        else:
            results = progress(encoder.each(sources, patches), "Embedding", len(sources))
            pairs = [*zip(sources, results, strict=True)]
            errors += [
                {"path": path_of(x), "error": as_text(str(y))}
                for x, y in pairs
                if isinstance(y, FewShotError)
            ]
            sources = [source for source, result in pairs if isinstance(result, Embedding)]
            found = [result for _, result in pairs if isinstance(result, Embedding)]
        self.embedded = encoder.embedded
        if not found:
            return Embeddings([], np.empty((0, self.learner.encoder.num_features), np.float32))
        vectors = self.vectors(np.stack([each.features for each in found]))
        maps = [each.patches for each in found if each.patches is not None]
        if len({each.shape for each in maps}) > 1:
            raise FewShotError(
                "These images have different shapes, and so have their grids of patches. Give "
                "images of one shape at a time, or use dinov2-small."
            )
        return Embeddings([*map(path_of, sources)], vectors, np.stack(maps) if maps else None)

    def all(
        self, sources: Sequence[ImageSource], patches: bool = False, turned: bool = False
    ) -> list[Embedding]:
        """As `each`, with progress. It raises one error for all the images that cannot be read."""
        results = list(progress(self.each(sources, patches, turned), "Embedding", len(sources)))
        if faults := [str(each) for each in results if isinstance(each, FewShotError)]:
            raise UnreadableError(*faults)
        return results

    def each(
        self, sources: Iterable[ImageSource], patches: bool = False, turned: bool = False
    ) -> Iterator[Embedding | FewShotError]:
        """For each source, its embedding or why it cannot be read. It holds one batch at a time.

        `turned` asks a model that inspects for `Surface.turned`.
        """
        require_dynamic_mode()
        used = arithmetic(self.model.card.precision)  # Here, since other threads have their own.

        def facts() -> object:
            asked = patches, turned
            return self.signature, self.settings.bit_depth, code_hash(self.model), asked, used

        with closing(EmbeddingCache(self.cache and self.learner.takes_features, facts)) as memory:
            read = partial(self._read, memory)
            if self.settings.size < _LEAST_SIDE_AHEAD:
                readings: Iterator[_Reading] = map(read, sources)
            else:
                readings = (call() for call in ahead(read, sources))
            size = features.batch_size(self.learner, self.settings.size)
            while batch := list(islice(readings, size)):
                new = [each for each in batch if each.is_new]
                for reading, found in zip(new, self._extract(new, patches, turned), strict=True):
                    reading.result = reading.result._replace(**found)
                memory.keep(reading.result for reading in new)
                for reading in batch:
                    self._complain(reading)
                    yield reading.result

    def vectors(self, found: np.ndarray) -> np.ndarray:
        """The features [N, ...] that the head takes -> [N,F]."""
        return features.vectors_of(self.learner, found)

    def each_vector(self, images: Sequence[Any]) -> list[np.ndarray]:
        """[F] for each thing that has `features`, with no copy of those that are vectors."""
        if self.learner.takes_features and not self.learner.wants_map:
            return [each.features for each in images]
        parts = (images[at : at + 256] for at in range(0, len(images), 256))
        return [x for part in parts for x in self.vectors(np.stack([y.features for y in part]))]

    def prepare(self, source: ImageSource) -> np.ndarray:
        """float32 [C,H,W]"""
        return prepare_image(source, self.settings, self.invert)

    def picture(self, source: ImageSource, side: int = _THUMBNAIL_SIDE) -> bytes:
        """A JPEG file of at most that side, with nothing in it but the pixels."""
        image = decode_image(
            source,
            "RGB",
            self.invert,
            bit_depth=self.settings.bit_depth,
            least_side=side,
            most_pixels=(8 * side) ** 2,
        )
        image.thumbnail((side, side))
        # There and back, so that white strokes on nothing get a black ground.
        (ImageOps.invert(image) if self.invert else image).save(file := io.BytesIO(), "JPEG")
        return file.getvalue()

    @property
    def signature(self) -> str:
        """The same for two encoders only if their features compare, at one bit depth."""
        learner, card = self.learner, self.model.card
        images = asdict(card.images) | {"bit_depth": None, "invert": self.invert}
        facts: list[Any] = [backbone_hash(self.model), asdict(card.backbone), images]
        facts += [card.precision, dtype_of(self.model), learner.takes_features, learner.wants_map]
        if not learner.embeds_plainly:
            own = (x for n, x in stored_tensors(learner).items() if not n.startswith("encoder."))
            facts += [card.method, asdict(card.options), *(x.numpy().tobytes().hex() for x in own)]
        return key_of(*facts)

    def _read(self, memory: EmbeddingCache, source: ImageSource) -> "_Reading":
        try:
            if known := memory.recall(digest := file_hash_of(source)):
                return _Reading(source, known)
            decoded = decode_for(source, self.settings, self.invert)
        except FewShotError as error:  # Without its traceback, which holds the decoded image.
            return _Reading(source, FewShotError(str(error)))
        image = normalise(fit_pixels(decoded, self.settings), self.settings)
        blank = bool(np.ptp(image, axis=(1, 2)).max() < BLANK_RANGE)
        unsuited = complaint(image, self.settings, self.invert)
        found = Embedding(
            image, pixel_hash(image), blank, decoded.info["full_size"], unsuited, digest
        )
        return _Reading(source, found, is_new=True)

    def _extract(self, new: list["_Reading"], patches: bool, turned: bool) -> list[dict[str, Any]]:
        images = [reading.result.features for reading in new]
        self.embedded += len(images)
        if self.model.inspects:
            return [
                {
                    "features": found,
                    "surface": x,
                    "patches": x.patches.astype("f") if patches else None,
                }
                for found, x in (surface_of(self.model, image, turned) for image in images)
            ]
        if not (images and patches):
            return [
                {"features": x} for x in (features.extract(self.learner, images) if new else ())
            ]
        pairs = zip(*features.extract_with_patches(self.learner, np.stack(images)), strict=True)
        return [{"features": found, "patches": grid} for found, grid in pairs]

    def _complain(self, reading: "_Reading") -> None:
        """Once, and on the caller's thread, so that it names the first image that deserves it."""
        if not self._has_complained and (words := getattr(reading.result, "complaint", None)):
            self._has_complained = True
            log.warning(words, name_of(reading.source) or "An image")


@dataclass
class _Reading:
    source: ImageSource
    result: Any  # an Embedding, or a FewShotError
    is_new: bool = False  # whether its features are still the prepared image


def pixel_hash(image: np.ndarray) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()[:32]


def file_hash_of(source: ImageSource) -> str | None:
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):  # noqa: PTH113
        source = DataFile((), Path(source))
    return source.digest()[:32] if isinstance(source, DataFile) else None


def progress(items: Iterable[Any], title: str, total: int | None = None) -> Iterable[Any]:
    """With a bar, on a terminal and if it takes long."""
    return tqdm(items, title, total, unit=" images", leave=False, disable=None, delay=2)
