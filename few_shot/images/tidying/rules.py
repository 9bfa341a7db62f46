"""Erasing the ruled and squared lines of the paper."""

from typing import NamedTuple

import numpy as np

from few_shot.images.tidying.filters import bounds_of, number_pieces, pen_width
from few_shot.images.tidying.marks import ink_strength, pick_drawing

_STEEPEST_RULE = 0.4  # a slope
_MOST_PARALLEL_STROKES = 5


class _Line(NamedTuple):
    """A straight line from left to right, in a map of ink or in its transpose."""

    transposed: bool
    rows: np.ndarray  # [W], where it crosses each column
    length: int
    level: float
    width: float


def without_rules(ink: np.ndarray, paper: np.ndarray, is_flat: bool) -> np.ndarray:
    """Erase the straight lines that are the paper's, and keep those that are the drawing's."""
    strength, grain = ink_strength(ink)
    floor = max(0.15 * strength, grain)
    lines = [*_straight_lines(ink, False, floor), *_straight_lines(ink.T, True, floor)]
    if not lines:
        return ink
    parallel = np.bincount([line.transposed for line in lines])
    lines = [line for line in lines if not _is_stroke_among_rules(line, lines)]
    rest = _erase(ink, lines, strength)
    strokes = pick_drawing(rest, paper) > 0.5
    if not strokes.any() or (level := float(np.median(rest[strokes]))) < floor:
        return np.zeros_like(ink) if max(parallel) > _MOST_PARALLEL_STROKES else ink
    low, high = bounds_of(strokes)
    pen = level * pen_width(strokes)
    has_margin = low.min() > 1 and (ink.shape - high).min() > 1

    def is_rule(line: _Line) -> bool:
        is_one_of_many = parallel[int(line.transposed)] > _MOST_PARALLEL_STROKES
        outruns = line.length > 1.2 * (high - low)[int(not line.transposed)]
        crosses_frame = has_margin and line.length > 0.94 * len(line.rows)
        is_fainter = line.level < 0.5 * level
        is_finer = line.level * line.width < 0.6 * pen
        # In a close crop, the drawing's own longest stroke crosses the frame.
        is_cropped = (high - low).max() > 0.55 * max(ink.shape) and not (is_finer or is_fainter)
        is_slight = is_finer and (outruns or is_fainter)
        if is_flat:  # A pen's fine strokes and print's hairlines join the rest, and a box does not.
            is_slight = is_slight and len(lines) >= 4 and not _joins(line, ink > floor, strokes)
        return is_one_of_many or is_slight or (crosses_frame and not is_cropped)

    return _erase(ink, [line for line in lines if is_rule(line)], strength)


def _joins(line: _Line, inked: np.ndarray, strokes: np.ndarray) -> bool:
    if line.transposed:
        inked, strokes = inked.T, strokes.T
    pieces = np.full(inked.shape, -1)
    pieces[inked] = number_pieces(inked)
    along = pieces[np.rint(line.rows).astype(int).clip(0, len(inked) - 1), range(len(line.rows))]
    return bool(np.isin(along[along >= 0], pieces[strokes]).sum() > line.length / 2)


def _is_stroke_among_rules(line: _Line, lines: list[_Line]) -> bool:
    """Whether it is much heavier than the lines that run its way, and ends inside the frame."""
    weights = [each.level * each.width for each in lines if each.transposed == line.transposed]
    is_heavy = line.level * line.width > 2 * np.median(weights)
    return bool(len(weights) > 2 and is_heavy and line.length < 0.8 * len(line.rows))


def _straight_lines(ink: np.ndarray, transposed: bool, floor: float) -> list[_Line]:
    """Those that cross a third of the frame or more, by a Hough transform of the ink's ridges."""
    height, width = ink.shape
    padded = np.pad(ink, ((2, 2), (0, 0)))
    soft = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    y, x = np.nonzero((ink > floor) & (soft[1:-1] > soft[:-2]) & (soft[1:-1] >= soft[2:]))
    least = max(height, width) / 3
    if len(x) < least or len(x) > ink.size / 5:
        return []
    slopes = np.linspace(-_STEEPEST_RULE, _STEEPEST_RULE, width // 6 * 2 + 1, dtype=np.float32)
    along, span = (x - width / 2).astype(np.float32), height + width

    def votes(points: np.ndarray) -> np.ndarray:
        """[slopes,span]: how many of the points lie on each line that is two pixels wide."""
        offsets = y[points].astype(np.float32) + width // 2 - slopes[:, None] * along[points]
        cells = offsets.astype(np.int32) + span * np.arange(len(slopes), dtype=np.int32)[:, None]
        counts = np.bincount(cells.ravel(), minlength=span * len(slopes))
        return counts[:-1] + counts[1:]

    free = np.ones(len(x), bool)
    tally, lines = votes(free), []
    while tally.max() >= least:
        turn, offset = divmod(int(tally.argmax()), span)
        own = free & (abs(y - slopes[turn] * along - (offset + 1 - width // 2)) <= 2)
        tally -= votes(own)
        free &= ~own
        if np.ptp(x[own]) < least / 2:
            continue
        # A parabola, since pages and lenses bend. It is not trusted beyond the line's ends.
        first, last = np.quantile(x[own], [0.01, 0.99])
        rows = np.polyval(np.polyfit(x[own], y[own], 1), np.arange(width))
        rows += np.polyval(
            np.polyfit(x[own], y[own] - rows[x[own]], 2), np.arange(width).clip(first, last)
        )
        across = np.median(ink[(y[own] + np.arange(-5, 6)[:, None]).clip(0, height - 1), x[own]], 1)
        is_unbroken = own.sum() > 0.55 * (last - first)
        barer, darker = sorted([across[:5].min(), across[6:].min()])
        if is_unbroken and across[5] > max(2 * barer, 1.1 * darker):
            # A stroke may run along much of a line, and must not count as its level.
            weak, strong = np.quantile(ink[y[own], x[own]], [0.2, 0.7])
            level, breadth = float(min(strong, 1.5 * weak)), (across - across.min()).sum() / strong
            lines.append(_Line(transposed, rows, int(np.ptp(x[own])), level, breadth))
    return lines


def _erase(ink: np.ndarray, lines: list[_Line], pen: float) -> np.ndarray:
    """Strokes survive where they are stronger than a line, or go on at both of its sides."""
    ink = ink.copy()
    for line in lines:
        view = ink.T if line.transposed else ink
        reach = int(line.width / 2 + 2)
        rows = np.rint(line.rows).astype(int) + np.arange(-reach - 1, reach + 2)[:, None]
        band = rows.clip(0, len(view) - 1), np.arange(view.shape[1])
        old = view[band]
        excess = (old - 1.15 * line.level) * pen / max(pen - 1.15 * line.level, 0.3 * pen)
        # [leans,rows,W]: the columns at which a stroke through each pixel would leave the band.
        leans = np.linspace(-2 * reach, 2 * reach, 9).astype(int)[:, None, None]
        above = band[1] - np.rint(leans * np.linspace(0, 1, len(old))[:, None]).astype(int)
        ends = old[0].take(above, mode="clip"), old[-1].take(above + leans, mode="clip")
        crossing = np.minimum(*ends).max(0)
        kept = np.minimum(old, np.maximum(excess, crossing))
        # A printed line may lie over a stroke, and hide it.
        view[band] = np.maximum(kept, np.minimum(old[0], old[-1]) * (old > line.level / 2))
    return ink
