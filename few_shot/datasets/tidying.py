"""Tidying: from a photo, scan or canvas of a drawing to its strokes, redrawn with one pen.

Cards store this step, so what it does must never change. It needs only NumPy and Pillow, since
the deploy examples use this very file without the package.

A map of ink is float32 [H,W]: 0 on bare paper, and 1 where the ink takes all the paper's light.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

# Ink is looked for in a copy whose long side lies between these.
_LEAST_SIDE, _MOST_SIDE = 96, 512
_THUMBNAIL_SIDE = 64  # So small an image is a crop of one drawing, with no room for a table.
_FAINTEST_INK = 0.05
_MOST_GRAIN = 0.07
_FAINTEST_STROKE = 0.33  # as a share of the drawing's strongest ink
_STEEPEST_RULE = 0.4  # a slope
_MOST_PARALLEL_STROKES = 5
_MOST_DOTS = 25
_TRACED_SIDE = 96
_MOST_PEELED = 13
_PAGE_SIDE = 128
_NIB, _DOT = (np.argwhere(np.hypot(*np.mgrid[-4:5, -4:5]) < radius) - 4 for radius in (2.9, 4.5))
_RING = np.array([(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)])


def tidy(image: Image.Image, size: int) -> np.ndarray:
    """An upright RGBA image as uint8 [size,size], black on white. All white if it has no ink."""
    image = _opaque(image)
    ink = _find_drawing(image)
    if ink.any() and max(image.size) > 1.5 * _MOST_SIDE:
        low, high = _bounds(ink > 0.5)
        if (margin := (high - low).max()) < _TRACED_SIDE:  # Small in the frame: look closer.
            corners = np.clip([low - margin, high + margin], 0, ink.shape)[:, ::-1]
            box = np.rint(corners * max(image.size) / max(ink.shape)).clip(0, image.size)
            closer = _find_drawing(image.crop(tuple(box.ravel().tolist())))
            ink = closer if closer.any() else ink
    strokes = _trace(ink) if ink.any() else ink
    if not strokes.any():
        return np.full((size, size), 255, np.uint8)
    return _redraw(_thin(strokes), size)


def _find_drawing(image: Image.Image) -> np.ndarray:
    """[h,w], over a half on the drawing's strokes, and all zero if there are none."""
    planes = _working_copy(image)
    if _is_clean_bitmap(planes):
        return _pick_drawing(np.float32(1) * (planes[0] == 0), np.full_like(planes, 255))
    if (ink := _ink_of_tight_crop(planes)) is not None:
        return _without_specks(ink)
    is_thumbnail = max(image.size) <= _THUMBNAIL_SIDE
    ink = _ink_on_flat_ground(planes, is_thumbnail)
    is_flat = ink is not None
    if ink is None:
        ink, paper = _lift_ink(_dark_on_light(_sheet_alone(planes)), is_thumbnail)
    elif is_thumbnail:
        return _without_specks(ink)
    else:
        paper = np.full_like(planes, 255)
    strength, grain = _strength(ink)
    if strength < max(_FAINTEST_INK, 2.5 * grain):
        return np.zeros_like(ink)
    ink = _without_rules(ink, paper, is_flat)
    drawing = _pick_drawing(ink, paper)
    for radius in (1, 1.6, 2.4, 3.5):
        if not _is_ragged(drawing):
            break
        drawing = _pick_drawing(_blur(ink, radius), paper)
    return drawing if _stands_out(drawing > 0.5, ink) else np.zeros_like(ink)


# The paper


def _opaque(image: Image.Image) -> Image.Image:
    """The alpha channel itself if it holds the strokes. If it cuts out a sheet, that sheet."""
    alpha = image.getchannel("A")
    least, most = np.array(alpha.getextrema())
    if most - least < 32:
        return image.convert("RGB")
    small = np.asarray(_resized(image, 2 * _MOST_SIDE, Image.Resampling.NEAREST))
    solid = small[..., 3] > least + 0.9 * (most - least)
    if solid.any():
        low, high = _bounds(solid)
        colours = small[solid][:, :3]
        usual = np.median(colours, axis=0)
        is_marked = (abs(colours - usual).max(1) > 48).mean() > 1e-4
        if (
            is_marked
            and not _spread(np.pad(~solid, 1, constant_values=True), max(high - low) // 6).all()
        ):
            sheet = Image.new("RGB", image.size, tuple(usual.astype(int).tolist()))
            sheet.paste(image, mask=alpha)
            return sheet
    return alpha.point(lambda level: 255 - level)


def _working_copy(image: Image.Image) -> np.ndarray:
    """uint8 [C,h,w], with one channel if it is grey, and smoothed if it is noisy."""
    if max(image.size) < _LEAST_SIDE:
        image = _scaled(image, _LEAST_SIDE / max(image.size), Image.Resampling.BICUBIC)
    image = _resized(image, _MOST_SIDE, Image.Resampling.HAMMING)
    steps = np.diff(np.asarray(image.convert("L"), np.int16).ravel())
    if (noise := float(abs(steps).clip(max=20).mean())) > 2 and np.median(abs(steps)) > 1:
        image = image.filter(ImageFilter.GaussianBlur(min(0.4 + noise / 25, 1)))
    planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return np.ascontiguousarray(planes[:1] if (planes == planes[0]).all() else planes)


def _is_clean_bitmap(planes: np.ndarray) -> bool:
    """Small, and pure black inside a white margin, as data sets are. It needs no more care."""
    if len(planes) > 1 or max(planes.shape) > _PAGE_SIDE:
        return False
    black = np.count_nonzero(planes[0, 1:-1, 1:-1] == 0)
    return bool(black + np.count_nonzero(planes == 255) == planes.size and black < planes.size / 4)


def _ink_of_tight_crop(planes: np.ndarray) -> np.ndarray | None:
    """The map of ink of a page of two tones that is cut to its drawing's box. None for others.

    The strokes along its frame would pass for a table, or for the edge of the page.
    """
    levels = planes.mean(0, dtype=np.float32)
    if (contrast := np.ptp(levels)) < 64 or min(levels.shape) < 3:
        return None
    light = (levels - levels.min()) / contrast
    if (abs(light - 0.5) < 0.3).mean() > 0.2:
        return None
    for ink, most in (1 - light, 0.6), (light, 0.35):  # Dark ink is the likelier.
        inked = ink > 0.5
        rim = _spread(inked, 1)  # A soft edge may leave the outermost pixels pale.
        reaches = rim[[0, -1]].any(1).all() and rim[:, [0, -1]].any(0).all()
        if reaches and inked.mean() < most and _frame(inked).mean() < 0.85 and _is_one_pen(inked):
            return ink if _median(ink[~inked]) < 0.1 else None
    return None


def _is_one_pen(inked: np.ndarray) -> bool:
    """Whether the marks are broader than ruled lines, narrower than a table, and all alike."""
    side, pen = max(inked.shape), _pen_width(inked)
    if not side / 30 < pen < side / 5:
        return False
    numbers = _number_pieces(inked)
    on_frame = np.pad(np.zeros_like(inked[1:-1, 1:-1]), 1, constant_values=True)
    inner = np.zeros_like(inked)
    inner[inked] = np.bincount(numbers, on_frame[inked])[numbers] == 0
    return bool(inner.sum() < side / 2 or 0.55 < _pen_width(inner) / pen < 1.8)


def _ink_on_flat_ground(planes: np.ndarray, is_thumbnail: bool) -> np.ndarray | None:
    """The map of ink of a screenshot or a cleaned scan, however bold or tight. None for a photo."""
    levels = planes.mean(0, dtype=np.float32)
    is_light = levels > (levels.min() + levels.max()) / 2
    bare = is_light if _frame(is_light).mean() + 2 * is_light.mean() > 1.5 else ~is_light
    ground = np.array([_median(plane[bare][::7]) for plane in planes], np.int16)
    marks = abs(planes - ground[:, None, None]).max(0).astype(np.uint8)
    if (contrast := int(marks.max())) < 12:
        return None
    ink = marks / np.float32(contrast)
    if is_thumbnail:
        return ink if (ink[bare] < 0.04).mean() > 0.5 else None
    is_shade = (ink > 0.04) & (ink < 0.6) & (_spread(_edges(marks), 2) < contrast / 6)
    if is_shade.mean() > 0.005 or (ink[bare] < 0.04).mean() < 0.75:
        return None
    inked = ink > 0.5
    has_table = inked[[0, 0, -1, -1], [0, -1, 0, -1]].any()
    return None if has_table or _is_sheet(inked, _edges(marks) > contrast / 12) else ink


def _is_sheet(inked: np.ndarray, uneven: np.ndarray) -> bool:
    """Whether a shape is broad and has marks inside, so that it is what they were drawn on."""
    if _pen_width(inked) < max(inked.shape) / 16:
        return False
    outside = ~np.pad(inked, 1)
    outside[outside.copy()] = _number_pieces(outside) == 0
    inside = ~_spread(outside, 4)[1:-1, 1:-1]
    return bool(uneven[inside].sum() > 8 and inked[inside].mean() > 0.65)


def _sheet_alone(planes: np.ndarray) -> np.ndarray:
    """Paint out a patterned cloth or table round a calm sheet, whose marks would pass for ink."""
    small = [_resized(Image.fromarray(each), _LEAST_SIDE, Image.Resampling.BOX) for each in planes]
    colours = np.stack([np.asarray(each) for each in small])
    calm = _edges(colours).max(0) < 14
    if _frame(calm).mean() > 0.6 or not (calm := _spread(~_spread(~calm, 1), 1)).any():
        return planes
    numbers, sheet = _number_pieces(calm), np.zeros_like(calm)
    sheet[calm] = numbers == np.bincount(numbers, _centrality(calm.shape)[calm] ** 3).argmax()
    # What has the sheet at both sides, across or down, is on it.
    inside = _between(sheet) | _between(sheet.T).T
    if inside.all() or inside.mean() < 0.15 or _middle(inside).mean() < 0.6:
        return planes
    usual = np.median(colours[:, sheet], axis=1)[:, None]
    if calm[~inside].mean() > 0.5 or _median(abs(colours[:, ~inside] - usual).max(0)) < 30:
        return planes
    mask = Image.fromarray(inside).resize(planes.shape[:0:-1], Image.Resampling.NEAREST)
    return np.where(np.asarray(mask), planes, usual[..., None].astype(np.uint8))


def _dark_on_light(planes: np.ndarray) -> np.ndarray:
    """Ink is what is narrow and unlike its surroundings, which the edge of a table is not."""
    # By lightness, since blue ink has as much light in its channels as brown paper has.
    grey = Image.merge("L" if len(planes) == 1 else "RGB", [*map(Image.fromarray, planes)])
    grey = _resized(grey.convert("L"), 256, Image.Resampling.BOX)
    levels, weights = np.asarray(grey), _centrality(grey.size[::-1]) ** 2
    depths = np.array([_narrow_marks(levels, max(grey.size) // parts) for parts in (40, 12, 4)])
    # A sheet on a dark table is a broad mark, and must not win by its greater contrast.
    strongest = max(_nth_largest(depth * weights, max(grey.size) // 3) for depth in depths[1])
    depths = depths.clip(max=max(int(strongest), 16))
    totals = (weights * depths * depths * _edges(depths)).sum((2, 3), dtype=float)
    # Broad marks may be the holes in a bold drawing, or a sheet. They count if the ground agrees.
    trust = np.array([(1, 1), (1, 0.4), (0.3, 0.03)])
    dark, light = (totals * (trust[:, ::-1] if _seems_dark(levels) else trust)).sum(0)
    return ~planes if light > 1.2 * dark else planes


def _seems_dark(levels: np.ndarray) -> bool:
    """Whether the ground does: a sheet or a board that fills the middle, or else the frame."""
    frame, contrast = _frame(levels), np.ptp(levels)
    darker, lighter = np.quantile(_middle(levels), [0.2, 0.8]) - _median(frame)
    if darker > contrast / 5 or lighter < -(contrast / 5):
        return bool(lighter < 0)
    is_dark = levels < levels.min() + contrast / 2
    return bool(_frame(is_dark).mean() > (0.55 if is_dark.mean() > 0.6 else 0.85))


def _narrow_marks(levels: np.ndarray, reach: int) -> list[np.ndarray]:
    """How much darker uint8 [H,W] is than its surroundings, in its narrow parts; and lighter."""
    wide = Image.fromarray(np.pad(levels, reach, "symmetric")).filter(ImageFilter.BoxBlur(reach))
    around = np.asarray(wide)[reach:-reach, reach:-reach]
    sides = (levels, around), (~levels, ~around)
    return [np.maximum(np.minimum(_fill(own, reach), mean), own) - own for own, mean in sides]


def _lift_ink(planes: np.ndarray, is_thumbnail: bool) -> tuple[np.ndarray, np.ndarray]:
    """The map of ink, and the paper [C,h,w] as it would be without it, shadows and all."""
    paper, surface = _bare_paper(planes, is_thumbnail)
    shares = (paper - planes) / np.maximum(paper, np.float32(paper.max() / 2 + 1))
    ink = np.sqrt((shares * shares).mean(0))
    # Filling follows the peaks of the paper's grain, so bare paper seems a little inked.
    bare = _nth_largest(ink[::3, ::3], int(0.7 * ink[::3, ::3].size) + 1)
    return (ink - min(bare, 4 * _MOST_GRAIN)).clip(0).astype(np.float32), surface


def _bare_paper(planes: np.ndarray, is_thumbnail: bool) -> tuple[np.ndarray, np.ndarray]:
    """Broad marks are a pen's if their edges are sharp, and else they are shadows."""
    side = max(planes.shape)
    if is_thumbnail:
        paper = _fill(planes, side // 5)
        return paper, paper
    paper = finer = _fill(planes, side // 36)
    sharpest = max(_sharpness(paper - planes), 20)
    for reach in (side // 14, side // 5):
        # A table or a shadow goes on beyond the frame, so its tip is no mark.
        beyond = np.pad(planes, ((0, 0), (reach, reach), (reach, reach)), "edge")
        broader = np.maximum(_fill(beyond, reach)[:, reach:-reach, reach:-reach], finer)
        if (sharpness := _sharpness(broader - finer)) > 0.45 * sharpest:
            paper, sharpest = broader, max(sharpest, sharpness)
        finer = broader
    return (_spread(planes, side) if _is_print(planes, paper) else paper), finer


def _is_print(planes: np.ndarray, paper: np.ndarray) -> bool:
    """Whether the page has two tones, and all that is dark is ink, however broad.

    So it is if the frame is bare, or if the crop is so tight that the strokes reach the frame.
    """
    levels, marks = planes.max(0), (paper - planes).max(0)
    contrast = int(np.ptp(levels))
    shares = (levels - levels.min()) / np.float32(max(contrast, 1))
    if (abs(shares - 0.5) < 0.4).mean() > 0.15 or _edges(levels).max() < max(contrast / 2, 64):
        return False
    is_tight = _frame(marks).max() > 0.75 * contrast or marks.max() < 0.1 * contrast
    return bool(_frame(shares).min() > 0.8 or is_tight)


def _sharpness(marks: np.ndarray) -> float:
    """The height of the steepest edges in uint8 [C,h,w], away from the frame."""
    edges = _edges(marks.max(0))
    return _nth_largest(edges * _centrality(edges.shape), max(edges.shape) // 4)


def _strength(ink: np.ndarray) -> tuple[float, float]:
    """The level of the strongest ink near the middle, specks apart, and of the paper's grain."""
    weighted = ink * _centrality(ink.shape) / 6
    rim = min(ink.shape) // 11  # A sliver of the table may show there, far darker than a pencil.
    weighted[rim : -rim or None, rim : -rim or None] *= 6
    strongest = ink[
        weighted >= max(_nth_largest(weighted, max(ink.shape) // 4), weighted.max() / 20)
    ]
    strength = _median(strongest)
    usual = min(_median(_middle(ink)[::2, ::2]), _median(ink[::3, ::3]))
    return strength, 3 * min(usual, strength / 4, _MOST_GRAIN)


# Ruled lines


class _Line(NamedTuple):
    """A straight line from left to right, in a map of ink or in its transpose."""

    transposed: bool
    rows: np.ndarray  # [W], where it crosses each column
    length: int
    level: float
    width: float


def _without_rules(ink: np.ndarray, paper: np.ndarray, is_flat: bool) -> np.ndarray:
    """Erase the straight lines that are the paper's, and keep those that are the drawing's."""
    strength, grain = _strength(ink)
    floor = max(0.15 * strength, grain)
    lines = [*_straight_lines(ink, False, floor), *_straight_lines(ink.T, True, floor)]
    if not lines:
        return ink
    parallel = np.bincount([line.transposed for line in lines])
    lines = [line for line in lines if not _is_stroke_among_rules(line, lines)]
    rest = _erase(ink, lines, strength)
    strokes = _pick_drawing(rest, paper) > 0.5
    if not strokes.any() or (level := float(np.median(rest[strokes]))) < floor:
        return np.zeros_like(ink) if max(parallel) > _MOST_PARALLEL_STROKES else ink
    low, high = _bounds(strokes)
    pen = level * _pen_width(strokes)
    has_margin = low.min() > 1 and (ink.shape - high).min() > 1

    def is_rule(line: _Line) -> bool:
        is_one_of_many = parallel[int(line.transposed)] > _MOST_PARALLEL_STROKES
        outruns = line.length > 1.2 * (high - low)[int(not line.transposed)]
        crosses_frame = has_margin and line.length > 0.94 * len(line.rows)
        is_fainter = line.level < 0.5 * level
        is_finer = line.level * line.width < 0.6 * pen
        # In a close crop, the drawing's own longest stroke crosses the frame.
        is_cropped = (high - low).max() > 0.55 * max(ink.shape) and not (is_finer or is_fainter)
        # Print has hairlines, such as the bars of a serif 工. Unlike a box, they join the rest.
        is_short = line.length < 1.7 * (high - low).max()
        is_hairline = is_flat and is_short and _touches(line, strokes)
        is_slight = is_finer and ((outruns and not is_hairline) or is_fainter)
        return is_one_of_many or is_slight or (crosses_frame and not is_cropped)

    return _erase(ink, [line for line in lines if is_rule(line)], strength)


def _touches(line: _Line, strokes: np.ndarray) -> bool:
    y, x = np.nonzero(strokes.T if line.transposed else strokes)
    return bool(abs(y - line.rows[x]).min() < line.width / 2 + 6)  # just past what `_erase` takes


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


# The drawing among the marks


def _pick_drawing(ink: np.ndarray, paper: np.ndarray) -> np.ndarray:
    """[h,w], over a half on the strokes that belong together, and 0 away from them."""
    strength, grain = _strength(ink)
    floor = max(_FAINTEST_STROKE * strength, 1.3 * grain, _FAINTEST_INK / 2)
    # Half of the nearby peak, so that light and heavy strokes both keep their width.
    cover = ink / np.maximum(_spread(ink, 3), 2 * floor)
    inked = cover > 0.5
    if not inked.any():
        return np.zeros_like(ink)
    numbers = _number_pieces(inked)
    kept = np.zeros_like(inked)
    kept[inked] = _belonging(_measure(inked, numbers, ink, paper))[numbers]
    return np.where(kept | (_spread(kept, 1) & ~inked), cover, np.float32(0))


def _without_specks(ink: np.ndarray) -> np.ndarray:
    """As `_pick_drawing`, where all that is not a crumb belongs to the drawing."""
    # A little over half of the nearby peak, which keeps small loops open.
    cover = (ink / np.maximum(_spread(ink, 5), 2 * _FAINTEST_STROKE) - 0.1).clip(0)
    inked = cover > 0.5
    numbers, specks = _number_pieces(inked), np.zeros_like(inked)
    specks[inked] = (np.bincount(numbers) < 0.6 * min(_pen_width(inked), 8) ** 2)[numbers]
    return np.where(specks, np.float32(0), cover)


def _stands_out(inked: np.ndarray, ink: np.ndarray) -> bool:
    """On a blank page, the strongest marks are faint, and hardly stronger than the next."""
    if not inked.any():
        return False
    smooth = _blur(ink, 1)
    level = _nth_largest(smooth[inked], int(inked.sum()) // 4 + 1)
    others = _nth_largest(np.where(_spread(inked, 4), 0, smooth), max(ink.shape))
    return level > min(max(1.8 * others, 0.6 * _FAINTEST_INK), 0.12)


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
    open_sides = sum(bare[y + 1 + down, x + 1 + right].astype(int) for down, right in _RING[::2])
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
        np.add.reduceat(_centrality(inked.shape)[y, x], starts) / area,
        (low + high) / 2 / inked.shape,
    )


def _belonging(pieces: _Pieces) -> np.ndarray:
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
    eligible = (
        is_clear & (level > 0.45 * level[main]) & (area > 0.4 * min(pen, extent[main] / 8) ** 2)
    )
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
    while (joining := strokes & ~kept & (near(0.5, 0) | (twins & near(1, 14)))).any():
        kept |= joining
    # Dots elsewhere on the page are dirt, and show how large the dirt on the drawing may be.
    close = (near(0.55, 12) & near(1.2, 0)) if is_stroke[main] else near(0, 30)
    dirt = area[~close & ~is_stroke & same_paper & (on_frame == 0)]
    if len(dirt) > 2:
        close &= area > 1.5 * np.quantile(dirt, 0.9)
    if len(dirt) > 5 and is_stroke[main]:
        close &= near(0.4, 3)
    return kept | (eligible & close & ~is_stroke & (level > 0.6 * level[main]))


def _punched_holes(pieces: _Pieces) -> np.ndarray:
    """bool [P]: a row of discs of one size along an edge of the frame, as in a binder's pages."""
    extent = (pieces.high - pieces.low).max(1)
    pen = (2.5 * pieces.area / pieces.outline)[extent.argmax()]
    is_round = pieces.area > np.where(pieces.on_frame, 0.3, 0.55) * extent**2
    discs = is_round & (extent > 6) & (extent < extent.max() / 2)
    punched = np.zeros_like(discs)
    for across, along in (pieces.place.T, pieces.place.T[::-1]):
        for row in (discs & (across < 0.16), discs & (across > 0.84)):
            usual = _median(extent[row]) if row.any() else 1
            row &= abs(np.log(extent / usual)) < 0.35
            span = np.ptp(along[row]) if row.any() else 0
            # The dots of a closely cropped Ö are in such a row too, but are few and fine.
            punched |= row & ((row.sum() > 2 and span > 0.5) or (usual > 2.5 * pen and span > 0.2))
    return punched


def _is_ragged(drawing: np.ndarray) -> bool:
    """Chalk and crayon leave pinholes, and crumbs whose outline a blur shortens."""
    if not drawing.any():
        return False
    inked = drawing > 0.5
    pinholes = np.bincount(_number_pieces(~np.pad(inked, 1))) < (_pen_width(inked) + 1) ** 2 / 2
    is_broken = pinholes.sum() > 2 or _number_pieces(inked).max() > 20
    return is_broken or _outline(_blur(drawing, 1) > 0.3) < 0.8 * _outline(inked)


def _number_pieces(inked: np.ndarray) -> np.ndarray:
    """For each true pixel, in reading order, the number of its 8-connected piece."""
    width = inked.shape[1] + 2
    changes = np.flatnonzero(np.diff(np.pad(inked, 1).ravel()))
    starts, ends = changes[::2], changes[1::2]
    # Each run of pixels touches a range of the runs in the next row.
    first = np.searchsorted(ends, starts + width)
    counts = np.searchsorted(starts, ends + width, "right") - first
    upper = np.repeat(np.arange(len(starts)), counts)
    lower = np.arange(len(upper)) + np.repeat(first - np.cumsum(counts) + counts, counts)
    roots = np.arange(len(starts))
    while (roots[upper] != roots[lower]).any():
        pairs = np.sort([roots[upper], roots[lower]], axis=0)
        np.minimum.at(roots, pairs[1], pairs[0])
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return np.repeat(np.unique(roots, return_inverse=True)[1], ends - starts)


# The new pen


def _trace(ink: np.ndarray) -> np.ndarray:
    """The strokes as bool [h,w], cropped, and scaled to one size."""
    low, high = _bounds(ink > 0.5)
    scale = min(_TRACED_SIDE / (high - low).max(), 8)
    # A fine line would fall between the pixels.
    growth = int(np.ceil((1.6 / scale - _pen_width(ink > 0.5)) / 2).clip(0)) if scale < 0.9 else 0
    ink = np.pad(ink, 2 + growth)[
        low[0] : high[0] + 4 + 2 * growth, low[1] : high[1] + 4 + 2 * growth
    ]
    levels = Image.fromarray(np.rint(_spread(ink, growth) * 255).astype(np.uint8))
    return np.asarray(_scaled(levels, scale, Image.Resampling.BICUBIC)) > 127


def _peeling_tables() -> list[np.ndarray]:
    """Guo and Hall's (1989) two passes: which pixels can go, by the bits of their `_RING`."""
    x = [np.arange(256) >> bit & 1 for bit in range(8)] * 2
    crossings = sum((1 - x[i]) & (x[i + 1] | x[i + 2]) for i in (0, 2, 4, 6))
    pairs = np.array([[x[i + j] | x[i + j + 1] for i in (0, 2, 4, 6)] for j in (0, 1)])
    neighbours = pairs.sum(1).min(0)
    spare = (crossings == 1) & (neighbours >= 2) & (neighbours <= 3)
    return [spare & ((x[i + 1] | x[i + 2] | 1 - x[i + 7]) & x[i] == 0) for i in (0, 4)]


_PEELING = _peeling_tables()


def _thin(strokes: np.ndarray) -> np.ndarray:
    """The points [P,2] of the strokes' middle lines. Of a filled shape, its inside remains."""
    rounds = min(round(_pen_width(strokes) + 1), _MOST_PEELED)
    strokes = np.pad(strokes, 1)
    flat, width = strokes.ravel(), strokes.shape[1]
    ring, inked = _RING @ [width, 1], np.flatnonzero(flat)
    for table in _PEELING * rounds:
        spare = table[np.packbits(flat[inked[:, None] + ring], axis=1, bitorder="little")[:, 0]]
        flat[inked[spare]] = False
        inked = inked[~spare]
    return np.column_stack(np.divmod(inked, width))


def _redraw(points: np.ndarray, size: int) -> np.ndarray:
    """Centred on their mean, and scaled by their spread, which a stray tail hardly changes."""
    offsets = points - points.mean(0)
    scale = min(27 / max(offsets.std(0).max(), 1), 59 / max(abs(offsets).max(), 1), 2)
    centres = np.rint(offsets * scale + (_PAGE_SIDE - 1) / 2).astype(int)
    page = np.full((_PAGE_SIDE, _PAGE_SIDE), 255, np.uint8)
    page[tuple(centres.T)] = 0
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(page == 0, 7), (15, 15))
    dots = centres[windows[tuple(centres.T)].sum((1, 2)) < 5]
    for nib, places in ((_NIB, centres), (_DOT, dots)):
        page[tuple((places[:, None] + nib).reshape(-1, 2).T)] = 0
    return np.asarray(Image.fromarray(page).resize((size, size), Image.Resampling.BILINEAR))


# Filters and measures


def _spread(values: np.ndarray, reach: int) -> np.ndarray:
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


def _fill(levels: np.ndarray, reach: int) -> np.ndarray:
    """uint8 [...,H,W] with the dark marks painted over that a square of that reach cannot enter."""
    return ~_spread(~_spread(levels, reach), reach)


def _between(inked: np.ndarray) -> np.ndarray:
    """bool [H,W]: in each column, from its first true pixel to its last."""
    return np.maximum.accumulate(inked) & np.maximum.accumulate(inked[::-1])[::-1]


def _edges(levels: np.ndarray) -> np.ndarray:
    """The range of uint8 [...,H,W] round each pixel."""
    return _spread(levels, 1) - ~_spread(~levels, 1)


def _blur(ink: np.ndarray, radius: float) -> np.ndarray:
    levels = Image.fromarray(np.rint(ink.clip(0, 1) * 255).astype(np.uint8))
    return np.asarray(levels.filter(ImageFilter.GaussianBlur(radius))) / np.float32(255)


def _scaled(image: Image.Image, scale: float, resampling: Image.Resampling) -> Image.Image:
    width, height = (max(round(side * scale), 1) for side in image.size)
    return image.resize((width, height), resampling)


def _resized(image: Image.Image, most: int, resampling: Image.Resampling) -> Image.Image:
    return _scaled(image, min(most / max(image.size), 1), resampling)


@lru_cache(maxsize=8)
def _centrality(shape: tuple[int, ...]) -> np.ndarray:
    """[H,W]: 1 in the middle of the frame, and a half in the middle of its edges."""
    down, across = (1 - np.linspace(-1, 1, side, dtype=np.float32) ** 2 / 2 for side in shape)
    return down[:, None] * across


def _nth_largest(values: np.ndarray, n: int) -> float:
    return float(np.sort(values, axis=None)[-min(n, values.size)])


def _median(values: np.ndarray) -> float:
    return _nth_largest(values, values.size // 2 + 1)


def _middle(values: np.ndarray) -> np.ndarray:
    """The central half of each side of [H,W]."""
    down, across = (side // 4 for side in values.shape)
    return values[down : -down or None, across : -across or None]


def _frame(values: np.ndarray) -> np.ndarray:
    """The outermost pixels of [H,W]."""
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _bounds(inked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row and column, and those past the last."""
    rows, columns = np.flatnonzero(inked.any(1)), np.flatnonzero(inked.any(0))
    return np.array([rows[0], columns[0]]), np.array([rows[-1], columns[-1]]) + 1


def _outline(inked: np.ndarray) -> int:
    padded = np.pad(inked, 1)
    return sum(int(np.count_nonzero(np.diff(padded, axis=axis))) for axis in (0, 1))


def _pen_width(inked: np.ndarray) -> float:
    return 2 * int(np.count_nonzero(inked)) / _outline(inked)
