"""Answering "unknown" when no class is likely enough."""

import logging
from numbers import Real

import numpy as np

from few_shot.errors import FewShotError

log = logging.getLogger(__name__)

UNKNOWN = "unknown"


def check_threshold(reject: float | None) -> None:
    is_number = isinstance(reject, Real) and not isinstance(reject, bool)
    if reject is not None and not (is_number and 0 <= reject <= 1):
        raise FewShotError(
            f"--reject must be a probability from 0 to 1, such as 0.9, not {reject!r}."
        )


def warn_if_idle(reject: float | None, ways: int) -> None:
    if reject and reject <= 1 / ways:
        log.warning(
            "--reject %g rejects nothing, as the likeliest of %d classes has at least %.3g.",
            reject,
            ways,
            1 / ways,
        )


def is_rejected(probabilities: np.ndarray, reject: float | None) -> np.ndarray:
    """[..., K] -> bool [...]. In float64, so that it agrees with the numbers that are printed."""
    return probabilities.max(-1).astype(np.float64) < (reject or 0)
