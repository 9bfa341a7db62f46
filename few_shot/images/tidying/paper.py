"""Telling ink from the paper, whatever its colour, light and surroundings."""

import numpy as np
from PIL import Image, ImageFilter

from few_shot.images.tidying.filters import (
    MOST_GRAIN,
    PAGE_SIDE,
    between,
    bounds_of,
    centrality_of,
    edges_of,
    fill,
    frame_of,
    median_of,
    middle_of,
    nth_largest,
    number_pieces,
    pen_width,
    resized,
    scaled,
    spread,
)

# Ink is looked for in a copy whose long side lies between these.
_LEAST_SIDE, MOST_SIDE = 96, 512


def opaque(image: Image.Image) -> Image.Image:
    """The alpha channel itself if it holds the strokes. If it cuts out a sheet, that sheet."""
    alpha = image.getchannel("A")
    least, most = np.array(alpha.getextrema())
    if most - least < 32:
        return image.convert("RGB")
    small = np.asarray(resized(image, 2 * MOST_SIDE, Image.Resampling.NEAREST))
    solid = small[..., 3] > least + 0.9 * (most - least)
    if solid.any():
        low, high = bounds_of(solid)
        colours = small[solid][:, :3]
        usual = np.median(colours, axis=0)
        is_marked = (abs(colours - usual).max(1) > 48).mean() > 1e-4
        if (
            is_marked
            and not spread(np.pad(~solid, 1, constant_values=True), max(high - low) // 6).all()
        ):
            sheet = Image.new("RGB", image.size, tuple(usual.astype(int).tolist()))
            sheet.paste(image, mask=alpha)
            return sheet
    return alpha.point(lambda level: 255 - level)


def working_copy(image: Image.Image) -> np.ndarray:
    """uint8 [C,h,w], with one channel if it is grey, and smoothed if it is noisy."""
    if max(image.size) < _LEAST_SIDE:
        image = scaled(image, _LEAST_SIDE / max(image.size), Image.Resampling.BICUBIC)
    image = resized(image, MOST_SIDE, Image.Resampling.HAMMING)
    steps = np.diff(np.asarray(image.convert("L"), np.int16).ravel())
    if (noise := float(abs(steps).clip(max=20).mean())) > 2 and np.median(abs(steps)) > 1:
        image = image.filter(ImageFilter.GaussianBlur(min(0.4 + noise / 25, 1)))
    planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return np.ascontiguousarray(planes[:1] if (planes == planes[0]).all() else planes)


def is_clean_bitmap(planes: np.ndarray) -> bool:
    """Small, and pure black inside a white margin, as data sets are. It needs no more care."""
    if len(planes) > 1 or max(planes.shape) > PAGE_SIDE:
        return False
    black = np.count_nonzero(planes[0, 1:-1, 1:-1] == 0)
    return bool(black + np.count_nonzero(planes == 255) == planes.size and black < planes.size / 4)


def ink_of_tight_crop(planes: np.ndarray) -> np.ndarray | None:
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
        rim = spread(inked, 1)  # A soft edge may leave the outermost pixels pale.
        reaches = rim[[0, -1]].any(1).all() and rim[:, [0, -1]].any(0).all()
        if reaches and inked.mean() < most and frame_of(inked).mean() < 0.85 and _is_one_pen(inked):
            return ink if median_of(ink[~inked]) < 0.1 else None
    return None


def _is_one_pen(inked: np.ndarray) -> bool:
    """Whether the marks are broader than ruled lines, narrower than a table, and all alike."""
    side, pen = max(inked.shape), pen_width(inked)
    if not side / 30 < pen < side / 5:
        return False
    numbers = number_pieces(inked)
    on_frame = np.pad(np.zeros_like(inked[1:-1, 1:-1]), 1, constant_values=True)
    inner = np.zeros_like(inked)
    inner[inked] = np.bincount(numbers, on_frame[inked])[numbers] == 0
    return bool(inner.sum() < side / 2 or 0.55 < pen_width(inner) / pen < 1.8)


def ink_on_flat_ground(planes: np.ndarray, is_thumbnail: bool) -> np.ndarray | None:
    """The map of ink of a screenshot or a cleaned scan, however bold or tight. None for a photo."""
    levels = planes.mean(0, dtype=np.float32)
    is_light = levels > (levels.min() + levels.max()) / 2
    bare = is_light if frame_of(is_light).mean() + 2 * is_light.mean() > 1.5 else ~is_light
    ground = np.array([median_of(plane[bare][::7]) for plane in planes], np.int16)
    marks = abs(planes - ground[:, None, None]).max(0).astype(np.uint8)
    if (contrast := int(marks.max())) < 12:
        return None
    ink = marks / np.float32(contrast)
    if is_thumbnail:
        return ink if (ink[bare] < 0.04).mean() > 0.5 else None
    is_shade = (ink > 0.04) & (ink < 0.6) & (spread(edges_of(marks), 2) < contrast / 6)
    if is_shade.mean() > 0.005 or (ink[bare] < 0.04).mean() < 0.75:
        return None
    inked = ink > 0.5
    has_table = inked[[0, 0, -1, -1], [0, -1, 0, -1]].any()
    return None if has_table or _is_sheet(inked, edges_of(marks) > contrast / 12) else ink


def _is_sheet(inked: np.ndarray, uneven: np.ndarray) -> bool:
    """Whether a shape is broad and has marks inside, so that it is what they were drawn on."""
    if pen_width(inked) < max(inked.shape) / 16:
        return False
    outside = ~np.pad(inked, 1)
    outside[outside.copy()] = number_pieces(outside) == 0
    inside = ~spread(outside, 4)[1:-1, 1:-1]
    return bool(uneven[inside].sum() > 8 and inked[inside].mean() > 0.65)


def sheet_alone(planes: np.ndarray) -> np.ndarray:
    """Paint out a patterned cloth or table round a calm sheet, whose marks would pass for ink."""
    small = [resized(Image.fromarray(each), _LEAST_SIDE, Image.Resampling.BOX) for each in planes]
    colours = np.stack([np.asarray(each) for each in small])
    calm = edges_of(colours).max(0) < 14
    if frame_of(calm).mean() > 0.6 or not (calm := spread(~spread(~calm, 1), 1)).any():
        return planes
    numbers, sheet = number_pieces(calm), np.zeros_like(calm)
    sheet[calm] = numbers == np.bincount(numbers, centrality_of(calm.shape)[calm] ** 3).argmax()
    # What has the sheet at both sides, across or down, is on it.
    inside = between(sheet) | between(sheet.T).T
    if inside.all() or inside.mean() < 0.15 or middle_of(inside).mean() < 0.6:
        return planes
    usual = np.median(colours[:, sheet], axis=1)[:, None]
    if calm[~inside].mean() > 0.5 or median_of(abs(colours[:, ~inside] - usual).max(0)) < 30:
        return planes
    mask = Image.fromarray(inside).resize(planes.shape[:0:-1], Image.Resampling.NEAREST)
    return np.where(np.asarray(mask), planes, usual[..., None].astype(np.uint8))


def dark_on_light(planes: np.ndarray) -> np.ndarray:
    """Ink is what is narrow and unlike its surroundings, which the edge of a table is not."""
    # By lightness, since blue ink has as much light in its channels as brown paper has.
    grey = Image.merge("L" if len(planes) == 1 else "RGB", [*map(Image.fromarray, planes)])
    grey = resized(grey.convert("L"), 256, Image.Resampling.BOX)
    levels, weights = np.asarray(grey), centrality_of(grey.size[::-1]) ** 2
    depths = np.array([_narrow_marks(levels, max(grey.size) // parts) for parts in (40, 12, 4)])
    # A sheet on a dark table is a broad mark, and must not win by its greater contrast.
    strongest = max(nth_largest(depth * weights, max(grey.size) // 3) for depth in depths[1])
    depths = depths.clip(max=max(int(strongest), 16))
    totals = (weights * depths * depths * edges_of(depths)).sum((2, 3), dtype=float)
    # Broad marks may be the holes in a bold drawing, or a sheet. They count if the ground agrees.
    trust = np.array([(1, 1), (1, 0.4), (0.3, 0.03)])
    dark, light = (totals * (trust[:, ::-1] if _seems_dark(levels) else trust)).sum(0)
    return ~planes if light > 1.2 * dark else planes


def _seems_dark(levels: np.ndarray) -> bool:
    """Whether the ground does: a sheet or a board that fills the middle, or else the frame."""
    frame, contrast = frame_of(levels), np.ptp(levels)
    darker, lighter = np.quantile(middle_of(levels), [0.2, 0.8]) - median_of(frame)
    if darker > contrast / 5 or lighter < -(contrast / 5):
        return bool(lighter < 0)
    is_dark = levels < levels.min() + contrast / 2
    return bool(frame_of(is_dark).mean() > (0.55 if is_dark.mean() > 0.6 else 0.85))


def _narrow_marks(levels: np.ndarray, reach: int) -> list[np.ndarray]:
    """How much darker uint8 [H,W] is than its surroundings, in its narrow parts; and lighter."""
    wide = Image.fromarray(np.pad(levels, reach, "symmetric")).filter(ImageFilter.BoxBlur(reach))
    around = np.asarray(wide)[reach:-reach, reach:-reach]
    sides = (levels, around), (~levels, ~around)
    return [np.maximum(np.minimum(fill(own, reach), mean), own) - own for own, mean in sides]


def lift_ink(planes: np.ndarray, is_thumbnail: bool) -> tuple[np.ndarray, np.ndarray]:
    """The map of ink, and the paper [C,h,w] as it would be without it, shadows and all."""
    paper, surface = _bare_paper(planes, is_thumbnail)
    shares = (paper - planes) / np.maximum(paper, np.float32(paper.max() / 2 + 1))
    ink = np.sqrt((shares * shares).mean(0))
    # Filling follows the peaks of the paper's grain, so bare paper seems a little inked.
    bare = nth_largest(ink[::3, ::3], int(0.7 * ink[::3, ::3].size) + 1)
    return (ink - min(bare, 4 * MOST_GRAIN)).clip(0).astype(np.float32), surface


def _bare_paper(planes: np.ndarray, is_thumbnail: bool) -> tuple[np.ndarray, np.ndarray]:
    """Broad marks are a pen's if their edges are sharp, and else they are shadows."""
    side = max(planes.shape)
    if is_thumbnail:
        paper = fill(planes, side // 5)
        return paper, paper
    paper = finer = fill(planes, side // 36)
    sharpest = max(_sharpness(paper - planes), 20)
    for reach in (side // 14, side // 5):
        # A table or a shadow goes on beyond the frame, so its tip is no mark.
        beyond = np.pad(planes, ((0, 0), (reach, reach), (reach, reach)), "edge")
        broader = np.maximum(fill(beyond, reach)[:, reach:-reach, reach:-reach], finer)
        if (sharpness := _sharpness(broader - finer)) > 0.45 * sharpest:
            paper, sharpest = broader, max(sharpest, sharpness)
        finer = broader
    return (spread(planes, side) if _is_print(planes, paper) else paper), finer


def _is_print(planes: np.ndarray, paper: np.ndarray) -> bool:
    """Whether the page has two tones, and all that is dark is ink, however broad.

    So it is if the frame is bare, or if the crop is so tight that the strokes reach the frame.
    """
    levels, marks = planes.max(0), (paper - planes).max(0)
    contrast = int(np.ptp(levels))
    shares = (levels - levels.min()) / np.float32(max(contrast, 1))
    if (abs(shares - 0.5) < 0.4).mean() > 0.15 or edges_of(levels).max() < max(contrast / 2, 64):
        return False
    is_tight = frame_of(marks).max() > 0.75 * contrast or marks.max() < 0.1 * contrast
    return bool(frame_of(shares).min() > 0.8 or is_tight)


def _sharpness(marks: np.ndarray) -> float:
    """The height of the steepest edges in uint8 [C,h,w], away from the frame."""
    edges = edges_of(marks.max(0))
    return nth_largest(edges * centrality_of(edges.shape), max(edges.shape) // 4)
