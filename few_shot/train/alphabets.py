"""Episodes whose classes come a few from each alphabet, and so are harder to tell apart."""

import numpy as np

from few_shot.datasets.class_set import ClassSet


class AlphabetDrawer:
    """An alphabet that is turned or mirrored counts as another one."""

    def __init__(self, classes: ClassSet, ways_each: int) -> None:
        labels = zip(classes.groups, classes.names, classes.origins, strict=True)
        alphabets = [group + name.removeprefix(origin) for group, name, origin in labels]
        _, numbers, sizes = np.unique(alphabets, return_inverse=True, return_counts=True)
        self._members = [np.flatnonzero(numbers == number) for number in range(len(sizes))]
        self._shares, self._ways_each = sizes / sizes.sum(), ways_each

    @property
    def most_ways(self) -> int:
        return sum(min(len(members), self._ways_each) for members in self._members)

    def draw(self, rng: np.random.Generator, ways: int) -> np.ndarray:
        """One episode's classes [ways]. Large alphabets come up more often."""
        chosen: list[int] = []
        for alphabet in np.argsort(rng.exponential(1 / self._shares)):
            chosen.extend(rng.permutation(self._members[alphabet])[: self._ways_each])
            if len(chosen) >= ways:
                break
        return rng.permutation(chosen[:ways])
