"""Which kind a defect is: the one whose examples' flaws its own flaw is like."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from few_shot.datasets.labels import Label
from few_shot.predict.defects.bank import directions

_MOST_IN_A_FLAW, _LEAST_OF_PEAK = 16, 0.6
# These bound a flaw's distance to a kind over its distance to the good parts. A kind reaches a
# little further than its examples lie from each other.
_MARGIN, _REACHES, _REACH_OF_ONE = 1.5, (0.65, 1.2), 0.9
_SEEN, _MOST_MEASURED = 0.2, 20


class Flaw(NamedTuple):
    """The patches [n,D] of an image that stand out, and their distances [n] to the good parts."""

    patches: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(cls, patches: np.ndarray, anomaly_map: np.ndarray) -> "Flaw":
        """From [h,w,D] and [h,w]."""
        values = anomaly_map.ravel()
        worst = np.argsort(-values, kind="stable")[:_MOST_IN_A_FLAW]
        worst = worst[values[worst] >= _LEAST_OF_PEAK * values.max()]
        return cls(directions(patches.reshape(len(values), -1)[worst]), values[worst])

    def ratio_to(self, others: Sequence["Flaw"]) -> float:
        nearest = np.max([(self.patches @ other.patches.T).max(1) for other in others], 0)
        return float((1 - nearest).sum() / (self.distances.sum() + 1e-9))


class Kinds:
    def __init__(self, examples: Iterable[tuple[Label, Flaw]]) -> None:
        self._flaws = defaultdict(list)
        for label, flaw in examples:
            self._flaws[label].append(flaw)
        self._reaches = {label: _reach_of(flaws) for label, flaws in self._flaws.items()}

    def of(self, flaw: Flaw) -> tuple[Label | None, bool]:
        """Its kind, if it is of one; and whether it is all but the same as an example's flaw."""
        if not (ratios := {label: flaw.ratio_to(x) for label, x in self._flaws.items()}):
            return None, False
        label = min(ratios, key=ratios.__getitem__)
        return label if ratios[label] < self._reaches[label] else None, ratios[label] < _SEEN


def _reach_of(flaws: list[Flaw]) -> float:
    if len(flaws) < 2:
        return _REACH_OF_ONE
    own = (x.ratio_to(flaws[:at] + flaws[at + 1 :]) for at, x in enumerate(flaws[:_MOST_MEASURED]))
    return float(np.clip(_MARGIN * np.median([*own]), *_REACHES))
