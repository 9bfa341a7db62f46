"""Distances under a covariance of few examples, solved in the space of those examples.

By Woodbury's identity, x (I + RᵀR / ridge)⁻¹ xᵀ = |x|² − |W xᵀ|², with W = whiten(R, ridge). So
only `whiten` solves anything, and what follows it is matrix products, which export.
"""

from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor

from few_shot.ops.tensors import to_tensor

# A ridge below this share of a Gram matrix's trace would be lost in float64's rounding.
_LEAST_RIDGE = 1e-14


class Classes(NamedTuple):
    """Each class's examples in n slots. Those that it does not fill hold zeros."""

    rows: Tensor  # [..., K, n, F]
    filled: Tensor  # [..., K, n, 1]

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, slots: int = 1) -> "Classes":
        """Features [..., S, F] and one-hot labels [..., S, K], in at least that many `slots`."""
        members = labels.numpy().swapaxes(-1, -2).astype(bool)
        ranks = members.cumsum(-1) * members  # [..., K, S]
        places = ranks[..., None, :] == np.arange(1, max(ranks.max(), slots) + 1)[:, None]
        placement = to_tensor(places, features.dtype)  # [..., K, n, S]
        rows = paddle.matmul(placement.flatten(-3, -2), features)
        return cls(rows.reshape([*places.shape[:-1], -1]), placement.sum(-1, keepdim=True))

    def counts(self) -> Tensor:
        """[..., K, 1, 1]"""
        return self.filled.sum(-2, keepdim=True)

    def centred(self) -> tuple[Tensor, Tensor]:
        """The means [..., K, 1, F], and the examples' offsets from them [..., K, n, F]."""
        shares = (self.filled / self.counts()).swapaxes(-1, -2)
        centring = (paddle.eye(shares.shape[-1], dtype=shares.dtype) - shares) * self.filled
        return paddle.matmul(shares, self.rows), paddle.matmul(centring, self.rows)


def products(x: Tensor, y: Tensor) -> Tensor:
    """[..., X, F] and [..., Y, F] -> [..., X, Y]"""
    return paddle.matmul(x, y, transpose_y=True)


def whiten(rows: Tensor, ridge: Tensor, duals: Tensor | None = None) -> Tensor:
    """float64 rows [..., n, F] -> L⁻¹·duals, where L·Lᵀ = rows·dualsᵀ + ridge·I.

    `ridge` is [..., 1, 1]. `duals` is rows·B⁻¹ where B takes the place of Woodbury's I.
    """
    duals = rows if duals is None else duals
    return paddle.matmul(inverse_root(products(rows, duals), ridge), duals)


def inverse_root(gram: Tensor, ridge: Tensor) -> Tensor:
    """float64 [..., n, n] -> L⁻¹, where L·Lᵀ = gram + ridge·I."""
    eye = paddle.eye(gram.shape[-1], dtype=gram.dtype)
    least = (gram.detach() * eye).sum([-2, -1], keepdim=True) * _LEAST_RIDGE
    gram = gram + paddle.maximum(ridge, least) * eye
    # The factor is a constant from NumPy: Paddle's triangular_solve has a wrong gradient.
    # One Newton–Schulz step leaves its value as it is, and gives WᵀW its exact gradient.
    inverse = to_tensor(_inverse_factor(gram.numpy()))
    unit = products(paddle.matmul(inverse, gram), inverse)
    return paddle.matmul(1.5 * eye - 0.5 * unit, inverse)


def explained(x: Tensor, whitened: Tensor, origins: Tensor | None = None) -> Tensor:
    """|W xᵀ − origin|² for x [..., Q, F] and each W of [..., K, n, F] -> [..., Q, K].

    `origins` is [..., K, n, 1].
    """
    parts = products(x, whitened.flatten(-3, -2))
    if origins is not None:
        parts = parts - origins.flatten(-3).unsqueeze(-2)
    return (parts * parts).reshape([*[0] * (x.ndim - 1), *whitened.shape[-3:-1]]).sum(-1)


def unexplained(x: Tensor, whitened: Tensor, slack: Tensor) -> Tensor:
    """|x|² − |W xᵀ|² as a sum of small terms, which float32 can hold. It needs K times the memory.

    x [1,Q,F] or [K,Q,F], W [K,n,F] and slack = I − W·Wᵀ [K,n,n] -> [Q,K].
    """
    parts = paddle.matmul(x, whitened.transpose([0, 2, 1]))
    rest = x - paddle.matmul(parts, whitened)
    return ((rest * rest).sum(-1) + (paddle.matmul(parts, slack) * parts).sum(-1)).transpose([1, 0])


def _inverse_factor(gram: np.ndarray) -> np.ndarray:
    """L⁻¹, where L·Lᵀ = gram and L has orthogonal columns. A diverged model gives NaN."""
    if not np.isfinite(gram).all():
        return np.full_like(gram, np.nan)
    values, vectors = np.linalg.eigh(gram)
    return vectors.swapaxes(-1, -2) / np.sqrt(values)[..., None]
