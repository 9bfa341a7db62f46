"""One 2×2 window of max pooling and the ReLU after it, for LANES channels.

A *choice* records the outcome: the corner that won, 0 to 3, or OFF where the ReLU gave zero. Given
the choices, pooling and ReLU are linear, which is all that their derivatives need.
"""

import numpy as np

from few_shot.kernels.compiler import inline
from few_shot.kernels.simd import Vector, if_at_most, if_equal, if_greater, load, splat

OFF = 4

Corners = tuple[Vector, Vector, Vector, Vector]


@inline
def corners(array: np.ndarray, at: int, channels: int, line: int) -> Corners:
    """The window whose first corner is `at`, in an image with rows of `line` floats."""
    below = at + line
    return (
        load(array, at),
        load(array, at + channels),
        load(array, below),
        load(array, below + channels),
    )


@inline
def choose(window: Corners) -> tuple[Vector, Vector]:
    """The output and the choice. A tie goes to the first corner, as in PyTorch; NaN stays NaN."""
    a, b, c, d = window
    best, choice = if_greater(b, a, b, a), if_greater(b, a, splat(1), splat(0))
    best, choice = if_greater(c, best, c, best), if_greater(c, best, splat(2), choice)
    best, choice = if_greater(d, best, d, best), if_greater(d, best, splat(3), choice)
    zero = splat(0)
    return if_at_most(best, zero, zero, best), if_at_most(best, zero, splat(OFF), choice)


@inline
def share(choice: Vector, corner: int, value: Vector) -> Vector:
    """`value` where that corner was chosen, else zero."""
    return if_equal(choice, splat(corner), value, splat(0))


@inline
def chosen(choice: Vector, window: Corners) -> Vector:
    """The chosen corner's value, or zero."""
    upper = if_equal(choice, splat(1), window[1], share(choice, 0, window[0]))
    return if_equal(choice, splat(3), window[3], if_equal(choice, splat(2), window[2], upper))


@inline
def unless_off(choice: Vector, value: Vector) -> Vector:
    return if_equal(choice, splat(OFF), splat(0), value)
