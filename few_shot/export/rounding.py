"""Rounding a convolution's weights so that its outputs, and not its weights, change least.

A few large weights set a row's step, and neighbouring pixels are so alike that the errors of the
small ones add up. So each error is made good by the weights that are still to be rounded (Frantar
et al. 2023).
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MOST_INPUTS = 2400  # Wider layers average their errors away, and would need too many samples.

_DAMPING, _BLOCK = 0.002, 64


def windows_of(maps: np.ndarray, kernel: tuple[int, ...], most: int) -> np.ndarray:
    """[N,I,H,W] -> at most so many of the rows [I·k·k] that a kernel [O,I,k,k] meets."""
    rim = [(0, 0), (0, 0), *((side // 2,) * 2 for side in kernel[2:])]
    windows = sliding_window_view(np.pad(maps, rim), kernel[2:], (2, 3)).transpose(0, 2, 3, 1, 4, 5)
    count = int(np.prod(windows.shape[:3]))
    places = np.random.default_rng(0).permutation(count)[:most]
    return windows[np.unravel_index(places, windows.shape[:3])].reshape(len(places), -1)


def rounded(weights: np.ndarray, most: int, inputs: Any = None) -> np.ndarray:
    """[O,I], in units of their steps -> int8 within ±most. `inputs` [n,I] are a sample."""
    if inputs is None:
        return np.rint(weights).astype(np.int8)
    gram = inputs.T.astype(float) @ inputs
    order = np.argsort(-gram.diagonal())  # The weak inputs come last, and absorb least.
    gram = gram[order][:, order]
    gram[np.diag_indices_from(gram)] += _DAMPING * gram.diagonal().mean() + 1e-20
    spread = np.linalg.cholesky(np.linalg.inv(gram)).T
    left, levels = weights.T[order].astype(float), np.empty(weights.shape[::-1], np.int8)
    for start in range(0, len(left), _BLOCK):
        end, errors = start + _BLOCK, []
        for row in range(start, min(end, len(left))):
            levels[order[row]] = whole = np.rint(left[row]).clip(-most, most)
            errors.append((left[row] - whole) / spread[row, row])
            left[row + 1 : end] -= spread[row, row + 1 : end, None] * errors[-1]
        left[end:] -= spread[start:end, end:].T @ errors
    return levels.T
