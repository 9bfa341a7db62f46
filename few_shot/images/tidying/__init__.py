"""Tidying: from a photo, scan or canvas of a drawing to its strokes, redrawn with one pen.

A map of ink is float32 [H,W]: 0 on bare paper, and 1 where the ink takes all the paper's light.
"""

import numpy as np
from PIL import Image

from few_shot.images.tidying.filters import blur, bounds_of
from few_shot.images.tidying.marks import (
    FAINTEST_INK,
    ink_strength,
    is_ragged,
    pick_drawing,
    stands_out,
    with_firm_hairlines,
    without_specks,
)
from few_shot.images.tidying.paper import (
    MOST_SIDE,
    dark_on_light,
    ink_of_tight_crop,
    ink_on_flat_ground,
    is_clean_bitmap,
    lift_ink,
    opaque,
    sheet_alone,
    working_copy,
)
from few_shot.images.tidying.pen import TRACED_SIDE, redraw, thin, trace
from few_shot.images.tidying.rules import without_rules

_THUMBNAIL_SIDE = 64  # So small an image is a crop of one drawing, with no room for a table.


def tidy(image: Image.Image, size: int) -> np.ndarray:
    """An upright RGBA image as uint8 [size,size], black on white. All white if it has no ink."""
    image = opaque(image)
    ink = _find_drawing(image)
    if ink.any() and max(image.size) > 1.5 * MOST_SIDE:
        low, high = bounds_of(ink > 0.5)
        if (margin := (high - low).max()) < TRACED_SIDE:  # Small in the frame: look closer.
            corners = np.clip([low - margin, high + margin], 0, ink.shape)[:, ::-1]
            box = np.rint(corners * max(image.size) / max(ink.shape)).clip(0, image.size)
            closer = _find_drawing(image.crop(tuple(box.ravel().tolist())))
            ink = closer if closer.any() else ink
    strokes = trace(ink) if ink.any() else ink
    if not strokes.any():
        return np.full((size, size), 255, np.uint8)
    return redraw(thin(strokes), size)


def _find_drawing(image: Image.Image) -> np.ndarray:
    """[h,w], over a half on the drawing's strokes, and all zero if there are none."""
    planes = working_copy(image)
    if is_clean_bitmap(planes):
        return pick_drawing(np.float32(1) * (planes[0] == 0), np.full_like(planes, 255), True)
    if (ink := ink_of_tight_crop(planes)) is not None:
        return without_specks(ink)
    is_thumbnail = max(image.size) <= _THUMBNAIL_SIDE
    ink = ink_on_flat_ground(planes, is_thumbnail)
    is_flat = ink is not None
    if ink is None:
        ink, paper = lift_ink(dark_on_light(sheet_alone(planes)), is_thumbnail)
    elif is_thumbnail:
        return without_specks(ink)
    else:
        paper = np.full_like(planes, 255)
    strength, grain = ink_strength(ink)
    if strength < max(FAINTEST_INK, 2.5 * grain):
        return np.zeros_like(ink)
    ink = without_rules(ink, paper, is_flat)
    drawing = pick_drawing(with_firm_hairlines(ink) if is_flat else ink, paper, is_flat)
    for radius in (1, 1.6, 2.4, 3.5):
        if not is_ragged(drawing, is_flat):
            break
        drawing = pick_drawing(blur(ink, radius), paper, is_flat)
    return drawing if stands_out(drawing > 0.5, ink) else np.zeros_like(ink)
