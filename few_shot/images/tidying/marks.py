"""Which marks on a page belong to the drawing."""

from typing import NamedTuple

import numpy as np

from few_shot.images.tidying.filters import (
    MOST_GRAIN,
    RING,
    blur,
    centrality_of,
    median_of,
    middle_of,
    nth_largest,
    number_pieces,
    outline_of,
    pen_width,
    spread,
)

FAINTEST_INK = 0.05
_FAINTEST_STROKE = 0.33  # as a share of the drawing's strongest ink
_MOST_DOTS = 25
_FAINTEST_HAIRLINE, _LEAST_HAIRLINE = 0.15, 12  # as a share of the ink, and in pixels


def with_firm_hairlines(ink: np.ndarray) -> np.ndarray:
    """On a flat ground, a line of one pixel is pale or broken, and would pass for dust."""
    inked = ink > np.maximum(spread(ink, 3) / 2, _FAINTEST_HAIRLINE)
    broad = spread(~spread(~inked, 1), 2)
    fine = inked & ~broad
    chains = spread(fine, 2)
    if not fine.any():
        return ink
    numbers = number_pieces(chains)
    is_line = np.bincount(numbers, fine[chains]) > _LEAST_HAIRLINE
    lines = np.zeros_like(fine)
    lines[chains] = is_line[numbers]
    return np.maximum(ink, spread(lines & fine, 1))


def pick_drawing(ink: np.ndarray, paper: np.ndarray, is_flat: bool = False) -> np.ndarray:
    """[h,w], over a half on the strokes that belong together, and 0 away from them.

    A flat ground has no grain or stains, so there far smaller and paler marks count.
    """
    strength, grain = ink_strength(ink)
    floor = max(
        _FAINTEST_STROKE * strength * (0.6 if is_flat else 1), 1.3 * grain, FAINTEST_INK / 2
    )
    # Half of the nearby peak, so that light and heavy strokes both keep their width.
    cover = ink / np.maximum(spread(ink, 3), 2 * floor)
    inked = cover > 0.5
    if not inked.any():
        return np.zeros_like(ink)
    numbers = number_pieces(inked)
    kept = np.zeros_like(inked)
    kept[inked] = _belonging(_measure(inked, numbers, ink, paper), is_flat)[numbers]
    return np.where(kept | (spread(kept, 1) & ~inked), cover, np.float32(0))


def without_specks(ink: np.ndarray) -> np.ndarray:
    """As `pick_drawing`, where all that is not a crumb belongs to the drawing."""
    # A little over half of the nearby peak, which keeps small loops open.
    cover = (ink / np.maximum(spread(ink, 5), 2 * _FAINTEST_STROKE) - 0.1).clip(0)
    inked = cover > 0.5
    numbers, specks = number_pieces(inked), np.zeros_like(inked)
    specks[inked] = (np.bincount(numbers) < 0.6 * min(pen_width(inked), 8) ** 2)[numbers]
    return np.where(specks, np.float32(0), cover)


def stands_out(inked: np.ndarray, ink: np.ndarray) -> bool:
    """On a blank page, the strongest marks are faint, and hardly stronger than the next."""
    if not inked.any():
        return False
    smooth = blur(ink, 1)
    level = nth_largest(smooth[inked], int(inked.sum()) // 4 + 1)
    others = nth_largest(np.where(spread(inked, 4), 0, smooth), max(ink.shape))
    return level > min(max(1.8 * others, 0.6 * FAINTEST_INK), 0.12)


class _Pieces(NamedTuple):
    """The connected marks on a page. Each field has a row for each."""

    low: np.ndarray  # [P,2], the corners of its box
    high: np.ndarray
    area: np.ndarray
    outline: np.ndarray
    on_frame: np.ndarray  # how much of the outline is the image's edge
    level: np.ndarray  # of its strongest ink
    paper: np.ndarray  # [P,C]
    centrality: np.ndarray
    place: np.ndarray  # [P,2], of its middle, as shares of the frame's sides


def _measure(inked: np.ndarray, numbers: np.ndarray, ink: np.ndarray, paper: np.ndarray) -> _Pieces:
    order = np.argsort(numbers, kind="stable")
    points, area = np.argwhere(inked)[order], np.bincount(numbers)
    (y, x), starts, bare = points.T, np.cumsum(area) - area, ~np.pad(inked, 1)
    open_sides = sum(bare[y + 1 + down, x + 1 + right].astype(int) for down, right in RING[::2])
    at_frame = ((points == 0) | (points + 1 == inked.shape)).sum(1)
    low, high = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts) + 1
    return _Pieces(
        low,
        high,
        area,
        np.add.reduceat(open_sides, starts),
        np.add.reduceat(at_frame, starts),
        np.maximum.reduceat(ink[y, x], starts),
        np.add.reduceat(paper[:, y, x].T.astype(float), starts) / area[:, None],
        np.add.reduceat(centrality_of(inked.shape)[y, x], starts) / area,
        (low + high) / 2 / inked.shape,
    )


def _belonging(pieces: _Pieces, is_flat: bool) -> np.ndarray:
    """bool [P]: the most stroke-like piece, the strokes near it, and then the dots near those."""
    low, high, area, outline, on_frame, level, paper, centrality, place = pieces
    width, extent = 2 * area / outline, (high - low).max(1)
    inner = np.maximum(outline - 2 * on_frame, 0.05 * outline) / np.where(on_frame, 2, 1)
    punched = _punched_holes(pieces)
    main = np.argmax(inner * level**2 * centrality**3 * np.where(punched, 0.05, 1))
    pen = 1.25 * width[main]  # An outline along the pixels' sides is a quarter too long.
    same_pen = (abs(np.log(width / width[main])) < 0.5) & (abs(level / level[main] - 1) < 0.3)
    same_paper = abs(paper - paper[main]).max(1) < 0.2 * paper[main].max()
    is_stroke = extent > max(3 * pen, 0.15 * extent[main])
    is_clear = (on_frame == 0) | (same_pen & (on_frame < 0.4 * outline)) | (on_frame[main] > 0)
    least_level, least_area = (0.2, 0.1) if is_flat else (0.45, 0.4)
    least_area = max(least_area * min(pen, extent[main] / 8) ** 2, 2 * is_flat)
    eligible = is_clear & (level > least_level * level[main]) & (area > least_area)
    kept = np.arange(len(area)) == main
    if not is_stroke[main] and np.count_nonzero(area > area[main] / 3) > _MOST_DOTS:
        return np.zeros_like(kept)  # The page has only dust, or printed dots.
    is_at_edge = abs(place[main] - 0.5).max() > 0.4
    if is_at_edge and on_frame[main] > 0.3 * outline[main]:
        return np.zeros_like(kept)  # There is only the edge of the page.
    eligible &= ~punched | punched[main]

    def near(share: float, pens: float) -> np.ndarray:
        first, last = low[kept].min(0), high[kept].max(0)
        gaps = np.maximum(low - last, first - high).max(1)
        return gaps <= max(share * (last - first).max(), pens * pen)

    # A mark on another surface is on the table, unless a shadow's edge cuts through the drawing.
    eligible &= same_paper | (same_pen & near(0.5, 6))
    strokes, twins = eligible & is_stroke, same_pen & same_paper
    twins &= (on_frame == 0) | (on_frame[main] > 0) | is_at_edge
    while (joining := strokes & ~kept & (near(0.5, 0) | ((twins | is_flat) & near(1, 14)))).any():
        kept |= joining
    # Dots elsewhere on the page are dirt, and show how large the dirt on the drawing may be.
    close = (near(0.55, 12) & near(1.2, 0)) if is_stroke[main] else near(0, 30)
    close |= near(0.8, 0) & is_flat
    dirt = area[~close & ~is_stroke & same_paper & (on_frame == 0)]
    if len(dirt) > 2:
        close &= area > 1.5 * np.quantile(dirt, 0.9)
    if len(dirt) > 5 and is_stroke[main]:
        close &= near(0.4, 3)
    return kept | (eligible & close & ~is_stroke & (level > 1.33 * least_level * level[main]))


def _punched_holes(pieces: _Pieces) -> np.ndarray:
    """bool [P]: a row of discs of one size along an edge of the frame, as in a binder's pages."""
    extent = (pieces.high - pieces.low).max(1)
    pen = (2.5 * pieces.area / pieces.outline)[extent.argmax()]
    is_round = pieces.area > np.where(pieces.on_frame, 0.3, 0.55) * extent**2
    discs = is_round & (extent > 6) & (extent < extent.max() / 2)
    punched = np.zeros_like(discs)
    for across, along in (pieces.place.T, pieces.place.T[::-1]):
        for row in (discs & (across < 0.16), discs & (across > 0.84)):
            usual = median_of(extent[row]) if row.any() else 1
            row &= abs(np.log(extent / usual)) < 0.35
            span = np.ptp(along[row]) if row.any() else 0
            # The dots of a closely cropped Ö are in such a row too, but are few and fine.
            punched |= row & ((row.sum() > 2 and span > 0.5) or (usual > 2.5 * pen and span > 0.2))
    return punched


def is_ragged(drawing: np.ndarray, is_flat: bool) -> bool:
    """Chalk and crayon leave pinholes, and crumbs whose outline a blur shortens."""
    if not drawing.any():
        return False
    inked = drawing > 0.5
    pinholes = np.bincount(number_pieces(~np.pad(inked, 1))) < (pen_width(inked) + 1) ** 2 / 2
    is_broken = pinholes.sum() > 2 or number_pieces(inked).max() > 20
    return is_broken or (
        not is_flat and outline_of(blur(drawing, 1) > 0.3) < 0.8 * outline_of(inked)
    )


def ink_strength(ink: np.ndarray) -> tuple[float, float]:
    """The level of the strongest ink near the middle, specks apart, and of the paper's grain."""
    weighted = ink * centrality_of(ink.shape) / 6
    rim = min(ink.shape) // 11  # A sliver of the table may show there, far darker than a pencil.
    weighted[rim : -rim or None, rim : -rim or None] *= 6
    strongest = ink[
        weighted >= max(nth_largest(weighted, max(ink.shape) // 4), weighted.max() / 20)
    ]
    strength = median_of(strongest)
    usual = min(median_of(middle_of(ink)[::2, ::2]), median_of(ink[::3, ::3]))
    return strength, 3 * min(usual, strength / 4, MOST_GRAIN)
