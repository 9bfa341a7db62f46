"""Thinning strokes to their middle lines, and drawing those with one pen."""

import numpy as np
from PIL import Image

from few_shot.images.tidying.filters import PAGE_SIDE, RING, bounds_of, pen_width, scaled, spread

TRACED_SIDE = 96
_MOST_PEELED = 13
_NIB, _DOT = (np.argwhere(np.hypot(*np.mgrid[-4:5, -4:5]) < radius) - 4 for radius in (2.9, 4.5))


def trace(ink: np.ndarray) -> np.ndarray:
    """The strokes as bool [h,w], cropped, and scaled to one size."""
    low, high = bounds_of(ink > 0.5)
    scale = min(TRACED_SIDE / (high - low).max(), 8)
    # A fine line would fall between the pixels.
    growth = int(np.ceil((1.6 / scale - pen_width(ink > 0.5)) / 2).clip(0)) if scale < 0.9 else 0
    ink = np.pad(ink, 2 + growth)[
        low[0] : high[0] + 4 + 2 * growth, low[1] : high[1] + 4 + 2 * growth
    ]
    levels = Image.fromarray(np.rint(spread(ink, growth) * 255).astype(np.uint8))
    return np.asarray(scaled(levels, scale, Image.Resampling.BICUBIC)) > 127


def _peeling_tables() -> list[np.ndarray]:
    """Guo and Hall's (1989) two passes: which pixels can go, by the bits of their `RING`."""
    x = [np.arange(256) >> bit & 1 for bit in range(8)] * 2
    crossings = sum((1 - x[i]) & (x[i + 1] | x[i + 2]) for i in (0, 2, 4, 6))
    pairs = np.array([[x[i + j] | x[i + j + 1] for i in (0, 2, 4, 6)] for j in (0, 1)])
    neighbours = pairs.sum(1).min(0)
    spare = (crossings == 1) & (neighbours >= 2) & (neighbours <= 3)
    return [spare & ((x[i + 1] | x[i + 2] | 1 - x[i + 7]) & x[i] == 0) for i in (0, 4)]


_PEELING = _peeling_tables()


def thin(strokes: np.ndarray) -> np.ndarray:
    """The points [P,2] of the strokes' middle lines. Of a filled shape, its inside remains."""
    rounds = min(round(pen_width(strokes) + 1), _MOST_PEELED)
    strokes = np.pad(strokes, 1)
    flat, width = strokes.ravel(), strokes.shape[1]
    ring, inked = RING @ [width, 1], np.flatnonzero(flat)
    for table in _PEELING * rounds:
        spare = table[np.packbits(flat[inked[:, None] + ring], axis=1, bitorder="little")[:, 0]]
        flat[inked[spare]] = False
        inked = inked[~spare]
    return np.column_stack(np.divmod(inked, width))


def redraw(points: np.ndarray, size: int) -> np.ndarray:
    """Centred on their mean, and scaled by their spread, which a stray tail hardly changes."""
    offsets = points - points.mean(0)
    scale = min(27 / max(offsets.std(0).max(), 1), 59 / max(abs(offsets).max(), 1), 2)
    centres = np.rint(offsets * scale + (PAGE_SIDE - 1) / 2).astype(int)
    page = np.full((PAGE_SIDE, PAGE_SIDE), 255, np.uint8)
    page[tuple(centres.T)] = 0
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(page == 0, 7), (15, 15))
    dots = centres[windows[tuple(centres.T)].sum((1, 2)) < 5]
    for nib, places in ((_NIB, centres), (_DOT, dots)):
        page[tuple((places[:, None] + nib).reshape(-1, 2).T)] = 0
    return np.asarray(Image.fromarray(page).resize((size, size), Image.Resampling.BILINEAR))
