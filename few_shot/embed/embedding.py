"""One image's features, and the cache that keeps those of files."""

import json
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from few_shot import __version__
from few_shot.cache import Cache, key_of, most_bytes
from few_shot.embed.surface import Surface


class Embedding(NamedTuple):
    """Of one image."""

    features: np.ndarray  # as the model's head takes them
    pixel_hash: str  # of the prepared image, which copies share
    blank: bool  # whether that is of one colour
    size: tuple[int, int]  # the upright image's width and height
    complaint: str | None = None  # why it does not suit the model, with %s for its name
    file_hash: str | None = None
    patches: np.ndarray | None = None
    surface: Surface | None = None  # for a model that inspects


class EmbeddingCache:
    """The cache of one call. Images in memory, such as uploads, never reach it."""

    def __init__(self, is_on: bool, facts: Callable[[], object]) -> None:
        """`facts` gives all that features depend on, apart from the file."""
        self._is_on, self._facts = is_on and most_bytes() > 0, facts
        self._cache: Cache | None = None
        self._opening = threading.Lock()

    def recall(self, digest: str | None) -> Embedding | None:
        if not (digest and self._is_on and (stored := self._opened().get(self._prefix + digest))):
            return None
        arrays = safetensors.numpy.load(stored)
        pixels, blank, size, unsuited = json.loads(arrays.pop("facts").tobytes())
        found, patches = arrays["features"], arrays.get("patches")
        surface = Surface.unpacked(arrays["surface"].tobytes()) if "surface" in arrays else None
        return Embedding(found, pixels, blank, tuple(size), unsuited, digest, patches, surface)

    def keep(self, found: Iterable[Embedding]) -> None:
        if self._is_on and (files := [each for each in found if each.file_hash]):
            self._opened().put({f"{self._prefix}{x.file_hash}": _packed(x) for x in files})

    def close(self) -> None:
        if self._cache:
            self._cache.close()

    def _opened(self) -> Cache:
        with self._opening:
            if not self._cache:
                self._prefix = key_of(self._facts(), __version__)[:32]
                self._cache = Cache("embeddings", most_bytes())
            return self._cache


def _packed(found: Embedding) -> bytes:
    facts = json.dumps([found.pixel_hash, found.blank, found.size, found.complaint]).encode()
    arrays = {"features": found.features, "facts": np.frombuffer(facts, np.uint8)}
    arrays |= {} if found.patches is None else {"patches": found.patches}
    arrays |= {"surface": np.frombuffer(found.surface.packed(), np.uint8)} if found.surface else {}
    return safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in arrays.items()})
