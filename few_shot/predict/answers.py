"""What a classifier makes of one image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from few_shot.datasets.labels import Label
from few_shot.predict.unknown import unknown_label

if TYPE_CHECKING:
    from few_shot.gallery.example import Neighbour

NEAREST = 3  # examples that are given as the reason for an answer


class Answer(NamedTuple):
    """probabilities: [K], of `classes`. They sum to 1 even if the answer is "unknown".

    familiarity: from 0 to 1, how like its nearest example it is.
    """

    classes: Sequence[Label]
    probabilities: np.ndarray
    rejected: bool = False
    familiarity: float | None = None
    nearest: Sequence["Neighbour"] = ()

    @property
    def closest(self) -> Label:
        """The likeliest class, even if it was rejected."""
        return self.classes[int(self.probabilities.argmax())]

    @property
    def column(self) -> int:
        """The place of `label` in `classes`, or -1 if it was rejected."""
        return -1 if self.rejected else int(self.probabilities.argmax())

    @property
    def label(self) -> Label:
        return unknown_label(self.classes) if self.rejected else self.closest

    def likeliest(self, most: int) -> list[tuple[Label, float]]:
        shares = self.probabilities
        high = np.flatnonzero(
            shares >= np.partition(shares, -(most := min(most, len(shares))))[-most]
        )
        ranked = high[np.argsort(-shares[high], kind="stable")[:most]]
        return [(self.classes[index], float(shares[index])) for index in ranked]
