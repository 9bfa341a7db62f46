"""BatchNorm, 2×2 max pooling and ReLU in one, with first and second derivatives in closed form.

For one task and channel, let μ and r = (variance + ε)^−½ come from the n values of the counted
images, which w marks with 1. Then x̂ = (y − μ)·r, and the output is γ·x̂ + β at the chosen corners.
With fixed statistics no image is counted, and every term over n drops out.

Backward. Let G be the output's gradient, laid on the chosen corners.

    dβ = A = Σ G        dγ = B = Σ G·x̂        dy = γr·(G − w·(A + B·x̂)/n)

Backward again, given the gradients u, uγ and uβ of dy, dγ and dβ. With U = Σ w·u, X = Σ w·u·x̂,
E = Σ u·G − (AU + BX)/n, p = uγ − γrX/n and q = −γrB/n:

    dG = γr·u + p·x̂ + uβ − γrU/n
    dγ = r·E
    dy = r·(p·G + w·(q·u − (pA + qU)/n − (pB + qX + γrE)·x̂/n))

Maps are [T,N,H,W,C], and the rest [T,C]. The passes are float32, and the algebra float64.
"""

from collections.abc import Callable

import numpy as np

from few_shot.kernels import buffers, passes, threads


def moments(y: np.ndarray, counted: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and biased variance over the first `counted` images of each task."""
    # Any value near the mean keeps the sum of squares from cancelling.
    near = y[:, 0, y.shape[2] // 2].mean(1)
    total, squares = sum_products(y, y, near, near, counted) / (counted * y[0, 0, ..., 0].size)
    return near + total, np.maximum(squares - total**2, 0)


class NormalisedPool:
    """One forward pass, which remembers its statistics and choices for the derivatives."""

    def __init__(self, mean: np.ndarray, inverse_deviation: np.ndarray, counted: int) -> None:
        self.mean, self.r, self.counted = mean, inverse_deviation, counted

    def forward(self, y: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
        tasks, images, height, width, channels = y.shape
        self.per_value = 1 / (self.counted * height * width) if self.counted else 0.0
        out = buffers.empty((tasks, images, height // 2, width // 2, channels))
        self.choices = buffers.empty(out.shape, np.uint8)
        _run(passes.pool, y, y, _factors(self.mean, scale * self.r, shift), out, self.choices)
        return out

    def backward(
        self, y: np.ndarray, scale: np.ndarray, g: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """dy, dγ and dβ."""
        a, b = self._sum_chosen(g, y, self.mean)
        b, gain = b * self.r, scale * self.r
        dense = -gain * self.per_value
        return self._unpool(g, y, y, gain, dense * b, 0 * a, dense * a), b, a

    def backward_again(
        self,
        y: np.ndarray,
        scale: np.ndarray,
        g: np.ndarray,
        u: np.ndarray,
        u_scale: np.ndarray,
        u_shift: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gradients of `backward`'s three inputs."""
        r, per_value, gain, zero = self.r, self.per_value, scale * self.r, 0 * self.mean
        a, b = self._sum_chosen(g, y, self.mean)
        u_sum, x = sum_products(u, y, zero, self.mean, self.counted)
        b, x = b * r, x * r
        e = self._sum_chosen(g, u, zero)[1] - (a * u_sum + b * x) * per_value
        p, q = u_scale - gain * x * per_value, -gain * b * per_value

        dg = buffers.empty(g.shape)
        factors = _factors(self.mean, p * r, gain, u_shift - gain * u_sum * per_value)
        _run(passes.pick, y, y, u, self.choices, factors, dg)
        slope, constant = p * b + q * x + gain * e, p * a + q * u_sum
        dy = self._unpool(g, y, u, r * p, -r * slope * per_value, r * q, -r * constant * per_value)
        return dy, r * e, dg

    def _sum_chosen(self, g: np.ndarray, y: np.ndarray, centre: np.ndarray) -> np.ndarray:
        sums = buffers.empty((*y.shape[:2], 2, y.shape[-1]))
        _run(passes.sum_chosen, y, g, y, self.choices, _factors(centre), sums)
        return sums.sum(1, np.float64).swapaxes(0, 1)

    def _unpool(self, g: np.ndarray, y: np.ndarray, u: np.ndarray, *of: np.ndarray) -> np.ndarray:
        """The sum of G, w·x̂, w·u and w, each times its factor in `of`."""
        factors = _factors(self.mean, of[0], of[1] * self.r, of[2], of[3])
        out = buffers.empty(y.shape)
        _run(passes.unpool, y, g, y, u, self.choices, self.counted, factors, out)
        return out


def sum_products(
    u: np.ndarray, y: np.ndarray, u_centre: np.ndarray, y_centre: np.ndarray, counted: int
) -> np.ndarray:
    """[2,T,C]: Σ u′ and Σ u′y′ over the counted images, where the primes are less their centres."""
    sums = buffers.empty((len(y), counted, 2, y.shape[-1]))
    _run(passes.sum_products, y[:, :counted], u, y, _factors(u_centre, y_centre), sums)
    return sums.sum(1, np.float64).swapaxes(0, 1)


def _factors(*rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.array(rows).swapaxes(0, 1), np.float32)


def _run(kernel: Callable[..., None], images: np.ndarray, *arguments: object) -> None:
    threads.run(kernel, images.shape[0] * images.shape[1], images.size, *arguments)
