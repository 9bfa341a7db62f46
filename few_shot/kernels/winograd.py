"""The transforms of Winograd's F(4×4, 3×3) (Lavin and Gray 2016).

A 4×4 tile y of the output follows from the 6×6 tile x around it and the 3×3 kernel w as

    y = Aᵀ [(G w Gᵀ) ⊙ (Bᵀ x B)] A,

in 36 multiplications for 144. Summed over input channels, each of the 36 *points* is one matrix
product, [tiles, I] · [I, O]. The gradients run the same transforms transposed.

Points are stored as [36][row][channel], with a given step from one point to the next.
"""

from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from few_shot.kernels.compiler import inline
from few_shot.kernels.matmul import Matrix
from few_shot.kernels.mixing import mixer

TILE = 4
POINTS = 36

# With infinity, where the polynomials are evaluated. These round less than 0, ±1 and ±2 do.
_NODES = np.array([0, 5 / 8, -5 / 8, 3 / 2, -3 / 2])


def _evaluation(terms: int) -> np.ndarray:
    return np.vstack([np.vander(_NODES, terms, increasing=True), np.eye(terms)[-1]])


_OTHERS = [np.delete(_NODES, index) for index in range(5)]
A = _evaluation(TILE)
G = _evaluation(3) / np.append(np.prod(_NODES[:, None] - _OTHERS, axis=1), 1)[:, None]
B = np.column_stack(
    [
        *(np.append(polynomial.polyfromroots(n), 0) for n in _OTHERS),
        polynomial.polyfromroots(_NODES),
    ]
)

# An array, the offset of one image in it, and the image's height, width and channels.
Image = tuple[np.ndarray, int, int, int, int]


def _to_points(matrix: np.ndarray, halo: int) -> Any:
    mix = mixer(matrix)

    @inline
    def transform(image: Image, strip: int, points: Matrix, temp: np.ndarray) -> None:
        """One strip of tiles: first down the columns of the whole strip, then along each tile."""
        array, start, height, width, channels = image
        line, top = width * channels, TILE * strip - halo
        mix((array, start + top * line, line, -top, height - top), (temp, 0, line, 0, 6), line, 0)
        for row in range(6):
            for tile in range((width + TILE - 1) // TILE):
                left = TILE * tile - halo
                source = temp, row * line + left * channels, channels, -left, width - left
                at = points[1] + 6 * row * points[2] + tile * channels
                mix(source, (points[0], at, points[2], 0, 6), channels, 0)

    return transform


def _from_points(matrix: np.ndarray, halo: int) -> Any:
    mix = mixer(matrix)

    @inline
    def transform(points: Matrix, image: Image, strip: int, temp: np.ndarray, add: int) -> None:
        """The reverse path. Tiles with a halo overlap those before them, and add up there."""
        array, start, height, width, channels = image
        line, top = width * channels, TILE * strip - halo
        for row in range(6):
            for tile in range((width + TILE - 1) // TILE):
                left = TILE * tile - halo
                target = temp, row * line + left * channels, channels, -left, width - left
                at = points[1] + 6 * row * points[2] + tile * channels
                mix((points[0], at, points[2], 0, 6), target, channels, 2 * halo if tile else 0)
        overlap = 6 if add else 2 * halo if strip else 0
        target = array, start + top * line, line, -top, height - top
        mix((temp, 0, line, 0, 6), target, line, overlap)

    return transform


input_to_points = _to_points(B.T, halo=1)
points_to_output = _from_points(A.T, halo=0)
output_gradient_to_points = _to_points(A, halo=0)
points_to_input_gradient = _from_points(B, halo=1)

_spread_taps, _gather_taps = mixer(G), mixer(G.T)


@inline
def kernel_to_points(kernel: np.ndarray, points: Matrix, temp: np.ndarray) -> None:
    """kernel [rows, channels, 9], with any strides -> points."""
    rows, channels, _ = kernel.shape
    line = 3 * channels
    for row in range(rows):
        for channel in range(channels):
            for tap in range(9):
                temp[np.uintp(tap * channels + channel)] = kernel[row, channel, tap]
        _spread_taps((temp, 0, line, 0, 3), (temp, 3 * line, line, 0, 6), line, 0)
        for y in range(6):
            target = points[0], points[1] + 6 * y * points[2] + row * channels, points[2], 0, 6
            _spread_taps((temp, (3 + y) * line, channels, 0, 3), target, channels, 0)


@inline
def points_to_kernel_gradient(points: Matrix, kernel: np.ndarray, temp: np.ndarray) -> None:
    """points -> kernel [rows, channels, 9]."""
    rows, channels, _ = kernel.shape
    line = 3 * channels
    for row in range(rows):
        for y in range(6):
            source = points[0], points[1] + 6 * y * points[2] + row * channels, points[2], 0, 6
            _gather_taps(source, (temp, (3 + y) * line, channels, 0, 3), channels, 0)
        _gather_taps((temp, 3 * line, line, 0, 6), (temp, 0, line, 0, 3), line, 0)
        for channel in range(channels):
            for tap in range(9):
                kernel[row, channel, tap] = temp[np.uintp(tap * channels + channel)]
