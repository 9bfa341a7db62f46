"""The protocol of an evaluation."""

from dataclasses import dataclass
from typing import Any

from few_shot.core.drawing import EpisodeShape
from few_shot.options import Options, option
from few_shot.settings import MAX_WAYS


@dataclass(frozen=True)
class EvalOptions(Options):
    dataset: str = option(
        "omniglot", "omniglot, glyphs, miniImageNet, or a folder or zip (default: the model's own)"
    )
    split: str = option(
        "standard", "standard, vinyals, or all of a folder's classes (default: the model's own)"
    )
    part: str = option("test", "the classes to score on (default: test)", choices=("test", "val"))
    k_test: int = option(5, "ways (default: 5, or a head's own)", minimum=2, maximum=MAX_WAYS)
    n_test: int = option(1, "shots (default: 1)", minimum=1)
    q_test: int = option(5, "queries a class (default: 5, or 1 with a head)", minimum=1)
    episodes: int = option(1000, "how many to score (default: 1000)", minimum=1)
    seed: int = option(0, "fixes the episodes (default: 0)", minimum=0)
    within_alphabet: bool = option(
        False,
        "the hard protocol: 20 ways from one alphabet, no rotations, examples by one drawer "
        "and queries by another",
    )

    @property
    def shape(self) -> EpisodeShape:
        return EpisodeShape(self.n_test, self.k_test, self.q_test)


def head_ways(options: Options) -> int | None:
    """The size of the method's head, if its `options` give it one."""
    return getattr(options, "k", None)


def head_defaults(options: Options) -> dict[str, Any]:
    """A method with a head is tested at that many ways, with one query a class as in its paper."""
    ways = head_ways(options)
    return {"k_test": ways, "q_test": 1} if ways else {}
