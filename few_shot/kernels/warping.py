"""Resampling images along a smooth field of displacements."""

import numpy as np

from few_shot.kernels import threads
from few_shot.kernels.compiler import inline, kernel

_BORDER = 4  # As wide as the filter, so that it can lie wholly outside the image.


def warp(planes: np.ndarray, grids: np.ndarray, background: float) -> np.ndarray:
    """Planes [N,H,W] in [0, 1], each read at the displacements of its coarse grid [N,h,w,2].

    The grids are in pixels, (down, right), and span the plane. The filter is bicubic, because a
    bilinear one would blur what is trained on and not what is tested on.
    """
    padded = np.pad(planes, [(0, 0), *[(_BORDER, _BORDER)] * 2], constant_values=background)
    out = np.empty_like(planes)
    threads.run(_warp, len(planes), 16 * planes.size, padded, grids, out)
    return out


@kernel
def _warp(start: int, stop: int, padded: np.ndarray, grids: np.ndarray, out: np.ndarray) -> None:
    _, height, width = out.shape
    down, across = (grids.shape[1] - 1) / height, (grids.shape[2] - 1) / width
    for image in range(start, stop):
        plane, grid = padded[image], grids[image]
        for row in range(height):
            top, below = _split((row + 0.5) * down)
            for column in range(width):
                left, right = _split((column + 0.5) * across)
                y = row + _BORDER + _bilinear(grid, top, left, below, right, 0)
                x = column + _BORDER + _bilinear(grid, top, left, below, right, 1)
                y, x = min(max(y, 1), height + 5), min(max(x, 1), width + 5)
                out[image, row, column] = min(max(_bicubic(plane, y, x), 0), 1)


@inline
def _split(position: float) -> tuple[int, float]:
    whole = int(position)
    return whole, position - whole


@inline
def _bilinear(grid: np.ndarray, top: int, left: int, down: float, right: float, axis: int) -> float:
    upper = grid[top, left, axis] * (1 - right) + grid[top, left + 1, axis] * right
    lower = grid[top + 1, left, axis] * (1 - right) + grid[top + 1, left + 1, axis] * right
    return upper * (1 - down) + lower * down


@inline
def _bicubic(plane: np.ndarray, y: float, x: float) -> float:
    (row, down), (column, right) = _split(y), _split(x)
    above, across, total = _catmull_rom(down), _catmull_rom(right), 0.0
    for i in range(4):
        line = 0.0
        for j in range(4):
            line += across[j] * plane[np.uintp(row + i - 1), np.uintp(column + j - 1)]
        total += above[i] * line
    return total


@inline
def _catmull_rom(t: float) -> tuple[float, float, float, float]:
    s = 1 - t
    return (
        -0.5 * t * s * s,
        1 + t * t * (1.5 * t - 2.5),
        1 + s * s * (1.5 * s - 2.5),
        -0.5 * s * t * t,
    )
