"""Ridge regression in NumPy: on a few examples, on the sums of many, and leaving each one out.

The targets are the one-hot labels, and the hints: the pooled features' cosines to `contrasts`.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from few_shot.core.logistic import principal_coordinates

LEAST_PENALTY = 1e-7

_MOST_EXACT_FEATURES = 1024  # Past this, float32 halves the time and the memory.


class Solution(NamedTuple):
    """weights: from a factor for the labels [K] and one for the hints, to their difference [F,K].

    products: labels·labels, hints·labels and hints·hints, of what the features leave open.
    """

    weights: Callable[[np.ndarray, float], np.ndarray]
    mean_hints: np.ndarray  # [K]
    products: list[float]


class FewExamples:
    """Solved in the space of the examples. `x` is [S,F] and `pooled` [S,D], both of unit length."""

    def __init__(self, x: np.ndarray, pooled: np.ndarray, labels: np.ndarray) -> None:
        self.centre, self.shots, self._labels, self._pooled = (
            x.mean(0),
            labels.sum(0),
            labels,
            pooled,
        )
        x -= self.centre
        self._x, self.variance = x, float(np.einsum("sf,sf->", x, x, dtype=float)) / len(x)
        self.pooled_sums = labels.T @ pooled

    def solve(self, penalty: float, contrasts: np.ndarray | None) -> Solution:
        labels = self._labels - self._labels.mean(0)
        hints = labels[:, :0] if contrasts is None else self._pooled @ contrasts
        mean, hints = hints.mean(0), hints - hints.mean(0)
        shares = _solved(self._x @ self._x.T, penalty, np.hstack([labels, hints]))
        own, hinted = np.hsplit(shares, [labels.shape[1]])
        if contrasts is None:
            return Solution(lambda lift, _: self._x.T @ (own * lift), mean, [])
        pairs = (labels, own), (hints, own), (hints, hinted)
        products = [penalty * _dot(*pair) for pair in pairs]
        return Solution(
            lambda lift, prior: self._x.T @ (own * lift - hinted * prior), mean, products
        )


class Sums:
    """Of many examples, which can be added and taken out again. Solved in the space of features."""

    def __init__(self, x: np.ndarray, pooled: np.ndarray) -> None:
        """Of no examples yet. Those given say where the others lie, which keeps the sums small."""
        size, self._origin = x.shape[1], np.hstack([x, pooled]).mean(0)
        self._type = np.float64 if size <= _MOST_EXACT_FEATURES else x.dtype
        self._scatter = np.zeros((size, size), self._type, order="F")  # Its upper half.
        self._cross = np.zeros((len(self._origin), pooled.shape[1]), self._type)
        self._classes: dict[Hashable, np.ndarray] = {}  # Each one's sum, and then its count.

    def add(
        self, x: np.ndarray, pooled: np.ndarray, classes: Sequence[Hashable], sign: int = 1
    ) -> None:
        from scipy.linalg import get_blas_funcs

        both, size = (np.hstack([x, pooled]) - self._origin).astype(self._type), x.shape[1]
        update = get_blas_funcs("syrk", [self._scatter])
        update(sign, both[:, :size].T, 1.0, self._scatter, overwrite_c=True)
        self._cross += both.T @ (sign * both[:, size:])
        for key, row in zip(classes, both, strict=True):
            total = self._classes.setdefault(key, np.zeros(len(row) + 1))
            total[:-1] += sign * row
            total[-1] += sign
            if not total[-1]:
                del self._classes[key]

    def of(self, classes: Sequence[Hashable]) -> "Sums":
        """Ready to solve, for those classes in that order. They are all that have examples."""
        totals, size = np.stack([self._classes[key] for key in classes]), len(self._scatter)
        sums, self.shots = totals[:, :-1], totals[:, -1]
        count = self.shots.sum()
        self._mean = sums.sum(0) / count
        self._apart = (sums - self.shots[:, None] * self._mean).astype(self._type)
        self.centre = (self._origin + self._mean)[:size]
        self.variance = max(
            np.trace(self._scatter, dtype=float) / count - (self._mean[:size] ** 2).sum(), 0
        )
        self.pooled_sums = (sums + self.shots[:, None] * self._origin)[:, size:]
        return self

    def solve(self, penalty: float, contrasts: np.ndarray | None) -> Solution:
        from scipy.linalg import get_blas_funcs

        size, count, mean = len(self._scatter), self.shots.sum(), self._mean.astype(self._type)
        centred = get_blas_funcs("syr", [self._scatter])(-count, mean[:size], a=self._scatter)
        labels = self._apart[:, :size].T
        if contrasts is None:
            own = _solved(centred, penalty, labels)
            return Solution(lambda lift, _: own * lift, np.zeros(0), [])
        hints = self._cross @ contrasts - np.outer(mean, count * mean[size:] @ contrasts).astype(
            self._type
        )
        own, hinted = np.hsplit(_solved(centred, penalty, np.hstack([labels, hints[:size]])), 2)
        products = [
            count - (self.shots**2).sum() / count - _dot(labels, own),
            _dot(self._apart[:, size:].T, contrasts) - _dot(hints[:size], own),
            _dot(hints[size:], contrasts) - _dot(hints[:size], hinted),
        ]
        mean_hints = (self._origin + self._mean)[size:] @ contrasts
        return Solution(lambda lift, prior: own * lift - hinted * prior, mean_hints, products)


def _solved(products: np.ndarray, penalty: float, targets: np.ndarray) -> np.ndarray:
    """It reads the upper half of `products`, and overwrites them."""
    products[np.diag_indices(len(products))] += penalty
    if len(products) <= 256 and not products.flags.f_contiguous:  # Not worth importing SciPy.
        return np.linalg.solve(products, targets)
    from scipy.linalg import cho_factor, cho_solve

    factor = cho_factor(products, overwrite_a=True, check_finite=False)
    return cho_solve(factor, targets, check_finite=False)


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.einsum("ij,ij->", a, b, dtype=float))


class LeftOut:
    """Row i of each result is of the ridge regression on x [S,F] that lacks example i."""

    def __init__(self, x: np.ndarray, ridge: float) -> None:
        x, count = x - x.mean(0), len(x)
        squares = (x * x).sum(1, keepdims=True)
        self.variances = (squares.sum() - squares * count / (count - 1)).clip(0) / (count - 1)
        self._axes = principal_coordinates(x)  # [S,R]
        penalties = self.variances * ridge + LEAST_PENALTY
        self._damping = 1 / ((self._axes**2).sum(0) + penalties)  # [S,R]
        # One minus the leverage. An example's residual over this is its error once left out.
        self.freedom = 1 - 1 / count - (self._axes**2 * self._damping).sum(1, keepdims=True)

    def residuals(self, targets: np.ndarray) -> np.ndarray:
        """[S,K] -> [S,K], with the example still in the fit."""
        return targets - targets.mean(0) - (self._axes * self._damping) @ (self._axes.T @ targets)

    def product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """[S]: the sum over the other examples of a times b's residuals."""
        explained = self._damping @ ((self._axes.T @ a) * (self._axes.T @ b)).sum(1)
        own = (self.residuals(a) * self.residuals(b) / self.freedom).sum(1)
        return ((a - a.mean(0)) * b).sum() - explained - own
