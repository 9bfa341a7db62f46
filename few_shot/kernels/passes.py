"""The passes over a map [T,N,H,W,C] from which `normalisation` is built.

Each takes its per-channel factors as one array [T, factors, C]. C is a multiple of LANES. The items
are the T×N images. *Counted* images are the first few of a task, which make its statistics.
"""

import numpy as np

from few_shot.kernels.compiler import inline, kernel
from few_shot.kernels.simd import LANES, Vector, fma, load, splat, store
from few_shot.kernels.windows import choose, chosen, corners, share, unless_off


@inline
def _factor(factors: np.ndarray, task: int, index: int, channel: int) -> Vector:
    return load(factors, (task * factors.shape[1] + index) * factors.shape[2] + channel)


@inline
def _offsets(y: np.ndarray, image: int, row: int, column: int, channel: int) -> tuple[int, int]:
    """Where a window starts in the map, and where its output is in the pooled map."""
    _, _, height, width, channels = y.shape
    full = (image * height + 2 * row) * width + 2 * column
    pooled = (image * (height // 2) + row) * (width // 2) + column
    return full * channels + channel, pooled * channels + channel


@kernel
def sum_products(
    start: int, stop: int, u: np.ndarray, y: np.ndarray, centres: np.ndarray, sums: np.ndarray
) -> None:
    """sums [T,counted,2,C] = Σ u′ and Σ u′y′ over each image, less their `centres`.

    Its items are the counted images alone.
    """
    _, images, height, width, channels = y.shape
    for item in range(start, stop):
        task, image = divmod(item, sums.shape[1])
        for row in range(height):
            at = ((task * images + image) * height + row) * width * channels
            for channel in range(0, channels, LANES):
                u_centre = _factor(centres, task, 0, channel)
                y_centre = _factor(centres, task, 1, channel)
                plain = products = splat(0)
                for column in range(width):
                    here = at + column * channels + channel
                    value = load(u, here) - u_centre
                    plain, products = plain + value, fma(value, load(y, here) - y_centre, products)
                _add_sums(sums, item, channel, plain, products, row)


@inline
def _add_sums(sums: np.ndarray, item: int, channel: int, a: Vector, b: Vector, row: int) -> None:
    # Summing each row apart keeps float32's rounding small.
    first = 2 * item * sums.shape[3] + channel
    second = first + sums.shape[3]
    store(sums, first, a + load(sums, first) if row else a)
    store(sums, second, b + load(sums, second) if row else b)


@kernel
def pool(
    start: int, stop: int, y: np.ndarray, factors: np.ndarray, out: np.ndarray, choices: np.ndarray
) -> None:
    """out = ReLU(max pool((y − centre)·gain + shift)), for the factors (centre, gain, shift)."""
    _, images, height, width, channels = y.shape
    for image in range(start, stop):
        task = image // images
        for row in range(height // 2):
            for channel in range(0, channels, LANES):
                centre = _factor(factors, task, 0, channel)
                gain, shift = _factor(factors, task, 1, channel), _factor(factors, task, 2, channel)
                for column in range(width // 2):
                    full, pooled = _offsets(y, image, row, column, channel)
                    a, b, c, d = corners(y, full, channels, width * channels)
                    a, b = fma(a - centre, gain, shift), fma(b - centre, gain, shift)
                    c, d = fma(c - centre, gain, shift), fma(d - centre, gain, shift)
                    value, choice = choose((a, b, c, d))
                    store(out, pooled, value)
                    store(choices, pooled, choice)


@kernel
def sum_chosen(
    start: int,
    stop: int,
    g: np.ndarray,
    y: np.ndarray,
    choices: np.ndarray,
    centres: np.ndarray,
    sums: np.ndarray,
) -> None:
    """sums [T,N,2,C] = Σ g and Σ g·(y − centre) over each image's chosen corners."""
    _, images, height, width, channels = y.shape
    for image in range(start, stop):
        for row in range(height // 2):
            for channel in range(0, channels, LANES):
                centre = _factor(centres, image // images, 0, channel)
                plain = products = splat(0)
                for column in range(width // 2):
                    full, pooled = _offsets(y, image, row, column, channel)
                    choice = load(choices, pooled)
                    value = chosen(choice, corners(y, full, channels, width * channels)) - centre
                    weight = unless_off(choice, load(g, pooled))
                    plain, products = plain + weight, fma(weight, value, products)
                _add_sums(sums, image, channel, plain, products, row)


@kernel
def unpool(
    start: int,
    stop: int,
    g: np.ndarray,
    y: np.ndarray,
    u: np.ndarray,
    choices: np.ndarray,
    counted: int,
    factors: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = a·g at the chosen corners, plus b·(y − centre) + c·u + d all over counted images.

    The factors are (centre, a, b, c, d).
    """
    _, images, height, width, channels = y.shape
    for image in range(start, stop):
        task = image // images
        dense = splat(1 if image % images < counted else 0)
        for row in range(height):
            pooled_columns = width // 2 if row // 2 < height // 2 else 0
            for channel in range(0, channels, LANES):
                centre, a = _factor(factors, task, 0, channel), _factor(factors, task, 1, channel)
                b = _factor(factors, task, 2, channel) * dense
                c = _factor(factors, task, 3, channel) * dense
                d = _factor(factors, task, 4, channel) * dense
                full, pooled = _offsets(y, image, row // 2, 0, channel)
                full += row % 2 * width * channels
                for column in range(width):
                    here, window = full + column * channels, pooled + (column >> 1) * channels
                    total = fma(b, load(y, here) - centre, fma(c, load(u, here), d))
                    if column >> 1 < pooled_columns:  # An odd side's last pixels are in no window.
                        corner = 2 * (row & 1) + (column & 1)
                        total = fma(a, share(load(choices, window), corner, load(g, window)), total)
                    store(out, here, total)


@kernel
def pick(
    start: int,
    stop: int,
    y: np.ndarray,
    u: np.ndarray,
    choices: np.ndarray,
    factors: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = a·(y − centre) + b·u + c at the chosen corners, for the factors (centre, a, b, c)."""
    _, images, height, width, channels = y.shape
    for image in range(start, stop):
        task, line = image // images, width * channels
        for row in range(height // 2):
            for channel in range(0, channels, LANES):
                centre, a = _factor(factors, task, 0, channel), _factor(factors, task, 1, channel)
                b, c = _factor(factors, task, 2, channel), _factor(factors, task, 3, channel)
                for column in range(width // 2):
                    full, pooled = _offsets(y, image, row, column, channel)
                    choice = load(choices, pooled)
                    total = fma(b, chosen(choice, corners(u, full, channels, line)), c)
                    total = fma(a, chosen(choice, corners(y, full, channels, line)) - centre, total)
                    store(out, pooled, unless_off(choice, total))
