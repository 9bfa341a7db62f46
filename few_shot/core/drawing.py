"""Choosing the images of episodes, many episodes at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from few_shot.errors import FewShotError
from few_shot.settings import MAX_IMAGES_DRAWN

# Past this share of episodes drawn again, the queries would be more even than was asked.
_MOST_REDRAWN = 0.1


@dataclass(frozen=True)
class EpisodeShape:
    """`n` shots of each of `k` classes, and `q` queries of each."""

    n: int
    k: int
    q: int

    def __post_init__(self) -> None:
        for word, value, least in ("shots", self.n, 1), ("ways", self.k, 1), ("queries", self.q, 0):
            if not isinstance(value, int | np.integer) or value < least:
                raise FewShotError(
                    f"The number of {word} must be a whole number, at least {least}, not {value!r}."
                )

    @property
    def size(self) -> int:
        return self.k * (self.n + self.q)

    def __str__(self) -> str:
        return f"{self.k}-way {self.n}-shot"


def places_by_way(ways: int, shots: int, each: int) -> np.ndarray:
    """[ways, each]: where a way's examples, and then its queries, lie in an episode."""
    parts = np.split(np.arange(ways * each), [ways * shots])
    return np.hstack([part.reshape(ways, -1) for part in parts])


class EpisodeDrawer:
    """Draws episodes from images that are stored class by class, `counts[c]` of class c.

    With `groups`, one for each class, an episode stays inside one group, and groups with too few
    classes are skipped. With `aligned`, an episode takes the same positions in each of its classes:
    in Omniglot, the same drawers. `names` and `flag_suffix` only serve the error messages.
    """

    def __init__(
        self,
        counts: Sequence[int] | np.ndarray,
        shape: EpisodeShape,
        *,
        groups: Sequence[Any] | np.ndarray | None = None,
        aligned: bool = False,
        names: Sequence[Any] | np.ndarray | None = None,
        flag_suffix: str = "",
    ) -> None:
        self.shape, self._aligned = shape, aligned
        self._counts = np.asarray(counts, np.int64)
        self._starts = np.cumsum(self._counts) - self._counts

        members = np.zeros(len(self._counts)) if groups is None else np.asarray(groups)
        self._classes_by_group = np.argsort(members, kind="stable")
        sizes = np.unique(members, return_counts=True)[1]
        large = sizes >= shape.k
        self._group_starts, self._group_sizes = (np.cumsum(sizes) - sizes)[large], sizes[large]

        dashes = "--" if flag_suffix else ""
        n, k, q = (dashes + letter + flag_suffix for letter in "nkq")
        if not large.any():
            holder = "there are" if groups is None else "the largest alphabet has"
            raise FewShotError(
                f"Cannot draw {shape.k}-way episodes: {holder} only {sizes.max(initial=0)} "
                f"classes. Lower {k}, or use data with more classes."
            )
        smallest = int(self._counts.argmin())
        if self._counts[smallest] < shape.n + shape.q:
            raise FewShotError(
                f"Cannot draw {shape.n} shots and {shape.q} queries from each class: class "
                f"{smallest if names is None else names[smallest]} has only "
                f"{self._counts[smallest]} images. Lower {n} or {q}, or add images."
            )

    def require_room_for(self, episodes: int) -> None:
        if episodes * self.shape.size > MAX_IMAGES_DRAWN:
            raise FewShotError(
                f"{episodes:,} episodes of {self.shape.size:,} images pass the limit of "
                f"{MAX_IMAGES_DRAWN:,} images in one draw. Ask for fewer or smaller episodes."
            )

    def draw(self, rng: np.random.Generator, episodes: int) -> np.ndarray:
        """Image indices [episodes, k*(n+q)]: the support class by class, then the queries."""
        return self.draw_images(rng, self.draw_classes(rng, episodes))

    def draw_images(self, rng: np.random.Generator, classes: np.ndarray) -> np.ndarray:
        """As `draw`, for the given `classes` [episodes, k]."""
        n, k, q = self.shape.n, self.shape.k, self.shape.q
        images = self._distinct_images(rng, classes, n + q)
        support, query = images[..., :n], images[..., n:]
        return np.hstack([support.reshape(len(images), k * n), query.reshape(len(images), k * q)])

    def draw_unequal(
        self, rng: np.random.Generator, episodes: int, concentration: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `draw`, with the k*q queries shared out by a Dirichlet; and their ways [E, k*q]."""
        n, classes = self.shape.n, self.draw_classes(rng, episodes)
        wanted = self._query_counts(rng, episodes, concentration)
        self.require_room_for(episodes * (n + wanted.max()) // (n + self.shape.q))
        images = self._distinct_images(rng, classes, n + wanted.max())
        taken = np.arange(wanted.max()) < wanted[..., None]
        parts = images[..., :n], images[..., n:][taken], np.nonzero(taken)[1]
        support, query, ways = (part.reshape(episodes, -1) for part in parts)
        return np.hstack([support, query]), ways

    def draw_classes(self, rng: np.random.Generator, episodes: int) -> np.ndarray:
        self.require_room_for(episodes)
        group = rng.integers(len(self._group_sizes), size=episodes)
        within = _distinct(rng, self._group_sizes[group], self.shape.k)
        return self._classes_by_group[self._group_starts[group, None] + within]

    def _distinct_images(
        self, rng: np.random.Generator, classes: np.ndarray, count: int
    ) -> np.ndarray:
        """`classes` [E,k] -> [E, k, count]"""
        counts = self._counts[classes]
        if self._aligned:
            counts = counts.min(axis=1, keepdims=True)
        return self._starts[classes][..., None] + _distinct(rng, counts, count)

    def _query_counts(
        self, rng: np.random.Generator, episodes: int, concentration: float
    ) -> np.ndarray:
        """[E,k], which sum to k*q. Shares that the smallest class could not fill are redrawn."""
        k, total = self.shape.k, self.shape.k * self.shape.q
        exact = total * rng.dirichlet(np.full(k, concentration), episodes * 5 // 4 + 200)
        counts = exact.astype(np.int64)
        ranks = np.argsort(np.argsort(counts - exact))  # The largest remainders are rounded up.
        counts += ranks < total - counts.sum(-1, keepdims=True)
        spare = self._counts.min() - self.shape.n
        fitting = counts.max(-1) <= spare
        if 1 - fitting.mean() > _MOST_REDRAWN:
            raise FewShotError(
                f"Sharing {total} queries out by --dirichlet {concentration:g} often gives one "
                f"class more than the {spare} images that the smallest has beside its shots. "
                "Lower --q-test, or raise --dirichlet."
            )
        return counts[fitting][:episodes]


def _distinct(rng: np.random.Generator, limits: np.ndarray, count: int) -> np.ndarray:
    """For each of `limits` [...], `count` different numbers below it, shuffled: [..., count].

    This is Floyd's algorithm, whose cost does not grow with the limits.
    """
    chosen = np.empty((count, *limits.shape), np.int64)
    for taken in range(count):
        top = limits - count + taken
        candidate = rng.integers(top + 1)
        chosen[taken] = np.where((chosen[:taken] == candidate).any(axis=0), top, candidate)
    return rng.permuted(np.moveaxis(chosen, 0, -1), axis=-1)
