"""Labelled images, in memory or mapped from disk: what episodes are drawn from."""

import hashlib
import json
import math
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np

from few_shot import settings as limits
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings, normalise

ANGLES = (0, 90, 180, 270)


@dataclass(frozen=True, eq=False, repr=False)
class ClassSet:
    """N images of K classes, stored class by class. `len` gives K.

    pixels: uint8 [N,C,H,W], as `prepare_pixels` returns them.
    counts: int64 [K], the number of images in each class.
    names: one for each class, such as "Greek/character01@90".
    origins: what each class shows however it is turned, such as "Greek/character01".
    groups: the family of each class, such as the alphabet "Greek".
    """

    pixels: np.ndarray
    counts: np.ndarray
    names: tuple[str, ...]
    origins: tuple[str, ...]
    groups: tuple[str, ...]
    settings: ImageSettings

    def __post_init__(self) -> None:
        object.__setattr__(self, "counts", np.asarray(self.counts, np.int64))
        for field in ("names", "origins", "groups"):
            object.__setattr__(self, field, tuple(getattr(self, field)))
            if len(getattr(self, field)) != len(self.counts):
                raise ValueError(f"{field} needs one entry for each of {len(self.counts)} classes")
        shape = (int(self.counts.sum()), *self.settings.shape)
        if self.pixels.dtype != np.uint8 or self.pixels.shape != shape:
            raise ValueError(
                f"pixels must be uint8 {shape}, not {self.pixels.dtype} {self.pixels.shape}"
            )

    @classmethod
    def from_names(
        cls,
        pixels: np.ndarray,
        counts: Sequence[int],
        names: Sequence[str],
        settings: ImageSettings,
    ) -> "ClassSet":
        """Classes as they were drawn or photographed. A name is "CLASS" or "GROUP/CLASS"."""
        groups = tuple(name.rpartition("/")[0] for name in names)
        return cls(pixels, np.asarray(counts), tuple(names), tuple(names), groups, settings)

    def __len__(self) -> int:
        return len(self.counts)

    def __repr__(self) -> str:
        return f"ClassSet({len(self)} classes, {len(self.pixels)} images, {self.settings})"

    @cached_property
    def starts(self) -> np.ndarray:
        """int64 [K]: the index of each class's first image."""
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def labels(self) -> np.ndarray:
        """int64 [N]: the class of each image."""
        return np.repeat(np.arange(len(self), dtype=np.int64), self.counts)

    def images(self, indices: np.ndarray | Sequence[int] | int) -> np.ndarray:
        """A model's input for the images at `indices`: float32 [*indices.shape,C,H,W]."""
        return normalise(np.asarray(self.pixels).take(indices, axis=0), self.settings)

    def select(self, classes: np.ndarray | Sequence[int]) -> "ClassSet":
        """The classes at these indices, in this order."""
        chosen = np.asarray(classes, np.int64)
        counts = self.counts[chosen]
        shifts = self.starts[chosen] - (np.cumsum(counts) - counts)
        rows = np.arange(counts.sum()) + np.repeat(shifts, counts)
        pixels = new_pixels((len(rows), *self.settings.shape))
        return ClassSet(
            # In its default mode, `take` would build the whole result in memory first.
            self.pixels.take(rows, axis=0, out=pixels, mode="clip"),
            counts,
            tuple(self.names[index] for index in chosen),
            tuple(self.origins[index] for index in chosen),
            tuple(self.groups[index] for index in chosen),
            self.settings,
        )

    def with_rotations(self) -> "ClassSet":
        """4K classes: all of these at 0°, then at 90°, 180° and 270° counter-clockwise."""
        return self._with_variants(
            {f"@{angle}": np.rot90(self.pixels, angle // 90, axes=(2, 3)) for angle in ANGLES}
        )

    def with_mirrors(self) -> "ClassSet":
        """2K classes: all of these, then each flipped left to right and named "NAME@mirror"."""
        return self._with_variants({"": self.pixels, "@mirror": self.pixels[..., ::-1]})

    def fingerprint(self) -> str:
        """A short hash that changes with any pixel, name, count or setting."""
        # Run folders store it, so the settings that count must stay these.
        given = asdict(self.settings)
        counted = {name: given[name] for name in ("style", "size", "channels")}
        counted |= {
            x: given[x] for x in ("bit_depth", "draft", "tidy") if given[x] not in (None, 16, False)
        }
        description = json.dumps([self.names, self.counts.tolist(), counted])
        digest = hashlib.sha256(description.encode())
        digest.update(np.ascontiguousarray(self.pixels).data)
        return digest.hexdigest()[:16]

    def _with_variants(self, pixels_by_suffix: dict[str, np.ndarray]) -> "ClassSet":
        copies = len(pixels_by_suffix)
        pixels = new_pixels((copies * len(self.pixels), *self.settings.shape))
        return replace(
            self,
            pixels=np.concatenate(list(pixels_by_suffix.values()), out=pixels),
            counts=np.tile(self.counts, copies),
            names=tuple(name + suffix for suffix in pixels_by_suffix for name in self.names),
            origins=self.origins * copies,
            groups=self.groups * copies,
        )


def fits_in_memory(shape: tuple[int, ...]) -> bool:
    return math.prod(shape) <= limits.MAX_PIXEL_BYTES_IN_MEMORY


def new_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """An unfilled uint8 array. A large one lies in a file that vanishes with it."""
    if fits_in_memory(shape):
        return np.empty(shape, np.uint8)
    # Not the system's temporary folder, which is often memory itself.
    folder, size = limits.cache_path(), math.prod(shape)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Writing through a map to a full disk kills the process without a word.
        if shutil.disk_usage(folder).free < size:
            raise OSError("too little space is free")
        with tempfile.TemporaryFile(dir=folder) as file:
            return np.memmap(file, np.uint8, "w+", shape=shape)
    except OSError as error:
        raise FewShotError(
            f"{shape[0]:,} prepared images need {size / 1e9:.1f} GB in {folder}: "
            f"{error.strerror or error}. Set FEW_SHOT_CACHE to a writable folder with room."
        ) from error
