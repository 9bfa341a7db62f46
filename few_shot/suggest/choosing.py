"""Groups in a pile, and the images at their centres. It works on `pile_space`'s directions."""

from collections.abc import Sequence

import numpy as np

from few_shot.core.features import unit
from few_shot.predict.answers import Answer

AXES = 40

_MOST_CLUSTERED, _MOST_FIXED = 8192, 4096
_CANDIDATES, _ROUNDS = 8, 15
_MOST_TRIES, _CENTRES_IN_ALL_TRIES = 3, 600
_LEAST_DOUBT = 0.1


def doubts(answers: Sequence[Answer]) -> np.ndarray:
    """[N]: how much each image weighs. One that is "unknown" may be of a new class."""

    def margin(answer: Answer) -> float:
        first, second, *_ = *(share for _, share in answer.likeliest(2)), 0
        return 0 if answer.rejected else first - second

    return (1 + _LEAST_DOUBT - np.array([*map(margin, answers)], np.float32)) ** 2


def centres_of(
    points: np.ndarray, count: int, fixed: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Weighted k-means on [N,D] -> [count,D], beside the centres `fixed` [S,D], which stay."""
    random = np.random.default_rng(0)
    sample = np.sort(random.permutation(len(points))[:_MOST_CLUSTERED])
    points, weights = points[sample], weights[sample]
    base = (points @ fixed[:: len(fixed) // _MOST_FIXED + 1].T).max(1, initial=-1)
    tries = range(int(np.clip(_CENTRES_IN_ALL_TRIES // count, 1, _MOST_TRIES)))
    found = [
        _moved(points, _seeds(points, count, base, weights, random), base, weights) for _ in tries
    ]
    return max(found, key=lambda x: np.maximum(base, (points @ x.T).max(1)) @ weights)


def _seeds(
    points: np.ndarray,
    count: int,
    near: np.ndarray,
    weights: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Greedy k-means++. scikit-learn's can neither start from fixed centres nor keep them."""
    seeds = []
    for _ in range(count):
        odds = (weights * (1 - near).clip(1e-9)).astype(float)
        candidates = points[random.choice(len(points), _CANDIDATES, p=odds / odds.sum())]
        after = np.maximum(near, candidates @ points.T)
        seeds.append(candidates[best := (after @ weights).argmax()])
        near = after[best]
    return np.array(seeds)


def _moved(
    points: np.ndarray, centres: np.ndarray, base: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    for _ in range(_ROUNDS):
        cosines, sums = points @ centres.T, centres * 1e-3
        np.add.at(sums, cosines.argmax(1), points * (weights * (cosines.max(1) > base))[:, None])
        centres = unit(sums)
    return centres
