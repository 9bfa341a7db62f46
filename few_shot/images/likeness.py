"""Whether a prepared image is like the drawings that a model was trained on."""

import numpy as np

from few_shot.images.preparing import ImageSettings

_REMEDY = (
    "Use the model `drawings`, which takes photos, scans and chalk as they are, or add --tidy "
    "(tidy=True in load_model)."
)


def complaint(image: np.ndarray, settings: ImageSettings, invert: bool = False) -> str | None:
    """A warning about float32 [C,H,W], with %s for its name. None if it is fine, or a photo."""
    if settings.tidy or settings.style != "glyph":
        return None
    page = image.mean(0)
    if _is_light_on_dark(page):
        if invert:
            return (
                "%s looks dark on light already, so inverting it will spoil the answers. If all "
                f"the images are like that, leave out --invert (invert=True in Python). {_REMEDY}"
            )
        return (
            "%s looks inverted: it is light on dark, and this model expects dark on light. If all "
            f"the images are like that, add --invert (invert=True in Python). {_REMEDY}"
        )
    if fault := _fault(page):
        return f"%s is unlike this model's training data: {fault}. Answers may be wrong. {_REMEDY}"
    return None


def _is_light_on_dark(page: np.ndarray) -> bool:
    """A bold shape has a light border, a framed one a light inside, and grey paper dark detail."""
    if page.mean() >= 0.5 or page[[0, -1]].mean() + page[:, [0, -1]].mean() >= 1:
        return False
    around = np.lib.stride_tricks.sliding_window_view(np.pad(page, 4, "edge"), (9, 9))
    return bool(((page - np.median(around, axis=(2, 3))) ** 3).sum() >= 0)


def _fault(page: np.ndarray) -> str | None:
    """Each limit is one that hardly any of Omniglot's drawings passes."""
    ink = np.argwhere(page < 0.6)
    if not len(ink) or page.min() == page.max():
        return "it is blank"
    if np.quantile(page, 0.45) < 0.93 and np.mean((page > 0.25) & (page < 0.93)) > 0.35:
        return "its paper is shaded or ruled"
    if (np.concatenate([*page[[0, -1]], *page.T[[0, -1]]]) < 0.93).mean() > 0.2:
        return "shade, lines or ink reach the edges of its frame"
    if (page < 0.5).mean() > 0.25:
        return "its strokes are very bold"
    low, high = ink.min(0) / page.shape, (ink.max(0) + 1) / page.shape
    if (high - low).max() < 0.24:
        return "the drawing is small in its frame"
    if abs(low + high - 1).max() > 0.5:
        return "the drawing is far from the centre"
    return None
