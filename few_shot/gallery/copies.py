"""Near copies: one image saved twice, at another size or quality."""

import io
from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice

import numpy as np
from PIL import Image

from few_shot.core.features import unit
from few_shot.gallery.example import Neighbour
from few_shot.gallery.similarity import SimilarityScale

_SKETCH_SIDE = 24
_MOST_CHANGE, _MOST_LOCAL_CHANGE = 0.06, 0.25  # in units of the sketch's deviation
_LEAST_SIMILARITY = 0.7
_CANDIDATES, _SKETCHED = 4, 128
_SIMILARITIES_AT_ONCE = 1 << 23


class CopyFinder:
    """Features propose, and pixels decide: two parts on one jig are alike, and no copies."""

    def __init__(self, directions: np.ndarray, picture: Callable[[int], bytes]) -> None:
        """`directions` are [N,F], and `picture` gives an image's thumbnail."""
        self._directions = directions
        self._sketch = cache(lambda index: _sketch(picture(index)))

    def copies_of(self, index: int) -> list[int]:
        row = self._directions @ self._directions[index]
        near, found, misses = np.flatnonzero(row > _LEAST_SIMILARITY), [], 0
        for other in near[np.argsort(-row[near], kind="stable")].tolist():
            if other != index and self._are_copies(index, other):
                found.append(other)
            elif (misses := misses + 1) > _CANDIDATES:
                break
        return found

    def groups(self) -> np.ndarray:
        """[N]: a number that only near copies share."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        count = len(self._directions)
        step, pairs = max(_SIMILARITIES_AT_ONCE // max(count, 1), 1), [(0, 0)] * bool(count)
        for start in range(0, count, step):
            rows = self._directions[start : start + step] @ self._directions.T
            for index, row in enumerate(rows, start):  # Each joins an earlier one, if any.
                near = np.flatnonzero(row[:index] > _LEAST_SIMILARITY)
                best = near[np.argsort(-row[near], kind="stable")[:_CANDIDATES]].tolist()
                pairs += islice(((index, x) for x in best if self._are_copies(index, x)), 1)
        ends = np.array(pairs, np.intp).reshape(-1, 2).T
        return connected_components(coo_array((np.ones(len(pairs)), ends), (count, count)))[1]

    def _are_copies(self, first: int, second: int) -> bool:
        return _match(self._sketch(first), self._sketch(second))


def sketched(vectors: Sequence[np.ndarray], scale: SimilarityScale) -> np.ndarray:
    """N vectors [F] -> short directions, whose products are about their similarities."""
    size = len(vectors[0])
    mixing = np.random.default_rng(0).standard_normal((size, _SKETCHED), np.float32)
    parts = (
        scale.directions(np.stack(vectors[at : at + 1024])) for at in range(0, len(vectors), 1024)
    )
    return np.vstack([unit(each @ mixing) if size > _SKETCHED else each for each in parts])


def is_copy(pixel_hash: str, picture: Callable[[], bytes], nearest: Sequence[Neighbour]) -> bool:
    """Whether an image with that thumbnail is one of its `nearest` examples."""
    if any(each.example.pixel_hash == pixel_hash for each in nearest):
        return True
    near = [each.example for each in nearest if each.similarity > _LEAST_SIMILARITY]
    own = _sketch(picture()) if near else np.zeros(0)
    return any(_match(own, _sketch(example.thumbnail)) for example in near)


def _match(one: np.ndarray, other: np.ndarray) -> bool:
    change, contrast = abs(one.astype(np.float32) - other), one.std() + 1
    return (
        change.mean() < _MOST_CHANGE * contrast and change.max() < _MOST_LOCAL_CHANGE * contrast + 2
    )


def _sketch(thumbnail: bytes) -> np.ndarray:
    image = Image.open(io.BytesIO(thumbnail)).convert("RGB")
    return np.asarray(image.resize((_SKETCH_SIDE, _SKETCH_SIDE), Image.Resampling.BILINEAR))
