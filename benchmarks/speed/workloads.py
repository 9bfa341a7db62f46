"""The work that is timed."""

from typing import NamedTuple

WIDTH = 64
EMBEDDING_BATCH = 256


class Workload(NamedTuple):
    title: str
    method: str  # or "embed", for which `ways` counts the images
    ways: int
    queries: int = 0
    tasks: int = 1
    order: int = 1
    fce: bool = False
    channels: int = 1
    size: int = 28

    @property
    def images(self) -> int:
        """In one step. Every episode has one shot."""
        return self.tasks * self.ways * (1 + self.queries)

    @property
    def gigaflops(self) -> float:
        """Of one step's convolutions, counted as if each were a plain matrix product."""
        first = 18 * self.channels * WIDTH * self.size**2
        later = sum(18 * WIDTH**2 * (self.size >> depth) ** 2 for depth in (1, 2, 3))
        if self.method == "embed":
            return self.images * (first + later) / 1e9
        both_ways = 2 * first + 3 * later  # The images themselves need no gradient.
        again = 2 * self.tasks * self.ways if self.order == 2 else 0
        return (self.images + again) * both_ways / 1e9


WORKLOADS = {
    "proto": Workload("ProtoNet, 60-way", "proto", 60, 5),
    "maml1": Workload("MAML, 32 tasks, first order", "maml", 5, 1, tasks=32),
    "maml2": Workload("MAML, 32 tasks, second order", "maml", 5, 1, tasks=32, order=2),
    "matching": Workload("MatchingNet, 5-way", "matching", 5, 15),
    "fce": Workload("MatchingNet with FCE", "matching", 5, 15, fce=True),
    "colour": Workload("ProtoNet, 84×84 colour", "proto", 20, 5, channels=3, size=84),
    "embed": Workload("Embedding 10,000 images", "embed", 10_000),
}
