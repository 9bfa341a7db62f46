"""Filters and measures of maps."""

from functools import lru_cache

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

PAGE_SIDE = 128
MOST_GRAIN = 0.07
RING = np.array([(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)])


def spread(values: np.ndarray, reach: int) -> np.ndarray:
    """The maximum over the square that reaches so far from each pixel of [...,H,W]."""
    for _ in range(2):
        length, covered = values.shape[-2], 1
        padded = np.zeros((*values.shape[:-2], length + 2 * reach, values.shape[-1]), values.dtype)
        padded[..., reach : reach + length, :] = values
        while step := min(covered, 2 * reach + 1 - covered):
            padded = np.maximum(padded[..., step:, :], padded[..., :-step, :])
            covered += step
        values = padded.swapaxes(-1, -2)
    return values


def fill(levels: np.ndarray, reach: int) -> np.ndarray:
    """uint8 [...,H,W] with the dark marks painted over that a square of that reach cannot enter."""
    return ~spread(~spread(levels, reach), reach)


def between(inked: np.ndarray) -> np.ndarray:
    """bool [H,W]: in each column, from its first true pixel to its last."""
    return np.maximum.accumulate(inked) & np.maximum.accumulate(inked[::-1])[::-1]


def edges_of(levels: np.ndarray) -> np.ndarray:
    """The range of uint8 [...,H,W] round each pixel."""
    return spread(levels, 1) - ~spread(~levels, 1)


def blur(ink: np.ndarray, radius: float) -> np.ndarray:
    levels = Image.fromarray(np.rint(ink.clip(0, 1) * 255).astype(np.uint8))
    return np.asarray(levels.filter(ImageFilter.GaussianBlur(radius))) / np.float32(255)


def scaled(image: Image.Image, scale: float, resampling: Image.Resampling) -> Image.Image:
    width, height = (max(round(side * scale), 1) for side in image.size)
    return image.resize((width, height), resampling)


def resized(image: Image.Image, most: int, resampling: Image.Resampling) -> Image.Image:
    return scaled(image, min(most / max(image.size), 1), resampling)


@lru_cache(maxsize=8)
def centrality_of(shape: tuple[int, ...]) -> np.ndarray:
    """[H,W]: 1 in the middle of the frame, and a half in the middle of its edges."""
    down, across = (1 - np.linspace(-1, 1, side, dtype=np.float32) ** 2 / 2 for side in shape)
    return down[:, None] * across


def nth_largest(values: np.ndarray, n: int) -> float:
    return float(np.sort(values, axis=None)[-min(n, values.size)])


def median_of(values: np.ndarray) -> float:
    return nth_largest(values, values.size // 2 + 1)


def middle_of(values: np.ndarray) -> np.ndarray:
    """The central half of each side of [H,W]."""
    down, across = (side // 4 for side in values.shape)
    return values[down : -down or None, across : -across or None]


def frame_of(values: np.ndarray) -> np.ndarray:
    """The outermost pixels of [H,W]."""
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def bounds_of(inked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row and column, and those past the last."""
    rows, columns = np.flatnonzero(inked.any(1)), np.flatnonzero(inked.any(0))
    return np.array([rows[0], columns[0]]), np.array([rows[-1], columns[-1]]) + 1


def outline_of(inked: np.ndarray) -> int:
    padded = np.pad(inked, 1)
    return sum(int(np.count_nonzero(np.diff(padded, axis=axis))) for axis in (0, 1))


def pen_width(inked: np.ndarray) -> float:
    return 2 * int(np.count_nonzero(inked)) / outline_of(inked)


def number_pieces(inked: np.ndarray) -> np.ndarray:
    """For each true pixel, in reading order, the number of its 8-connected piece."""
    return ndimage.label(inked, np.ones((3, 3)))[0][inked] - 1
