"""A product of small matrices that are already in cache, where BLAS would first repack them."""

import numpy as np

from few_shot.kernels.compiler import inline, routine
from few_shot.kernels.simd import LANES, Vector, fma, load, load_one, splat, store

# An array, the offset of the first element, and the step from one row to the next.
Matrix = tuple[np.ndarray, int, int]


@routine
def matmul(
    a: Matrix, a_column: int, b: Matrix, c: Matrix, rows: int, depth: int, columns: int, add: int
) -> None:
    """c[rows, columns] = a[rows, depth] · b[depth, columns], plus the old c if `add`.

    `a_column` is the step between a's columns, so a may be a transpose. `columns` is a multiple of
    LANES.
    """
    for row in range(0, rows, 6):
        left = rows - row
        for column in range(0, columns, LANES):
            a_part = a[0], a[1] + row * a[2], a[2]
            b_part = b[0], b[1] + column, b[2]
            c_part = c[0], c[1] + row * c[2] + column, c[2]
            if left >= 6:
                _panel(6, a_part, a_column, b_part, c_part, depth, add)
            elif left == 5:
                _panel(5, a_part, a_column, b_part, c_part, depth, add)
            elif left == 4:
                _panel(4, a_part, a_column, b_part, c_part, depth, add)
            elif left == 3:
                _panel(3, a_part, a_column, b_part, c_part, depth, add)
            elif left == 2:
                _panel(2, a_part, a_column, b_part, c_part, depth, add)
            else:
                _panel(1, a_part, a_column, b_part, c_part, depth, add)


@inline
def _panel(rows: int, a: Matrix, a_column: int, b: Matrix, c: Matrix, depth: int, add: int) -> None:
    """Up to six rows of one vector each: twelve registers of sums, of the sixteen in AVX2."""
    s0 = s1 = s2 = s3 = s4 = s5 = splat(0)
    for k in range(depth):
        right = load(b[0], b[1] + k * b[2])
        at = a[1] + k * a_column
        s0 = fma(load_one(a[0], at), right, s0)
        s1 = fma(load_one(a[0], at + a[2]), right, s1) if rows > 1 else s1
        s2 = fma(load_one(a[0], at + 2 * a[2]), right, s2) if rows > 2 else s2
        s3 = fma(load_one(a[0], at + 3 * a[2]), right, s3) if rows > 3 else s3
        s4 = fma(load_one(a[0], at + 4 * a[2]), right, s4) if rows > 4 else s4
        s5 = fma(load_one(a[0], at + 5 * a[2]), right, s5) if rows > 5 else s5
    _finish(c, 0, rows, s0, add)
    _finish(c, 1, rows, s1, add)
    _finish(c, 2, rows, s2, add)
    _finish(c, 3, rows, s3, add)
    _finish(c, 4, rows, s4, add)
    _finish(c, 5, rows, s5, add)


@inline
def _finish(c: Matrix, row: int, rows: int, total: Vector, add: int) -> None:
    if row < rows:
        at = c[1] + row * c[2]
        store(c[0], at, total + load(c[0], at) if add else total)
