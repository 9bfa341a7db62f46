"""Invented characters that differ only by their dots, as letters of many scripts do."""

import numpy as np

MOST_DOTS = 3

# Places are complex, and in shares of the image's side, from its centre.
_CLUSTERS = np.array([[0, 0, 0], [-0.5, 0.5, 0.5], [-0.5, 0.5, -0.87j]])
_RADII, _SPACINGS, _REACH = (0.026, 0.042), (0.075, 0.17), 0.38
_MISSED_PLACE, _SHAKE = 0.03, 0.008
_PLACES_TRIED, _CLEARANCE = 6, 0.08


def with_dots(drawings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Drawings [K,3,N,C,H,W] of K characters, in [0, 1] on white, with one, two and three dots.

    A character's dots share a place that is fairly clear of ink, and each hand misses it a little.
    """
    ways, _, hands, _, height, width = drawings.shape
    down, across = ((np.arange(side) + 0.5) / side - 0.5 for side in (height, width))
    pixels = (across + 1j * down[:, None]).astype(np.complex64)

    def noise(deviation: float, *shape: int) -> np.ndarray:
        return rng.normal(0, deviation, (*shape, 2)) @ [1, 1j]

    tried = rng.uniform(-_REACH, _REACH, (ways, _PLACES_TRIED, 2)) @ [1, 1j]
    near = np.exp(-((abs(pixels - tried[..., None, None]) / _CLEARANCE) ** 2))
    ink = np.einsum("kpyx,kyx->kp", near, 1 - drawings.mean((1, 2, 3)))
    places = tried[np.arange(ways), ink.argmin(1)].reshape(ways, 1, 1, 1)
    turns, each = 1j ** rng.integers(4, size=places.shape), (ways, MOST_DOTS, hands, 1)
    cluster = _CLUSTERS[:, None] * turns * rng.uniform(*_SPACINGS, each)
    dots = places + noise(_MISSED_PLACE, *each) + cluster + noise(_SHAKE, *cluster.shape)
    gaps = abs(pixels - dots.astype(np.complex64)[..., None, None]).min(3, keepdims=True)
    paper = (gaps - rng.uniform(*_RADII, each)[..., None, None]) * (height / 1.5) + 0.5
    return np.minimum(drawings, paper.clip(0, 1), dtype=drawings.dtype)
