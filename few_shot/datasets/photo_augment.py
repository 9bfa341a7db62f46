"""Random crops, flips and colour jitter for photos."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from few_shot.datasets.class_set import ClassSet
from few_shot.images.preparing import standardise

# The usual recipe for 84×84: a crop within a border of 8 pixels, and factors from 0.6 to 1.4.
_BORDER_SHARE = 0.1
_JITTER = 0.4
_LUMA = {1: (1.0,), 3: (0.299, 0.587, 0.114)}


def augmented_photos(
    classes: ClassSet, indices: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """As `classes.images(indices)`, float32 [*indices.shape,C,H,W], each changed at random."""
    pixels = np.asarray(classes.pixels).take(indices.ravel(), axis=0)
    images = standardise(jitter(crop_and_flip(pixels, rng), rng, _JITTER), classes.settings)
    return images.reshape(*indices.shape, *classes.settings.shape)


def crop_and_flip(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """uint8 [N,C,H,W]: a window of the same size within a reflected border; half are mirrored."""
    count, _, height, width = pixels.shape
    border = round(_BORDER_SHARE * min(height, width))
    padded = np.pad(pixels, [(0, 0), (0, 0), (border, border), (border, border)], "reflect")
    top, left = rng.integers(2 * border + 1, size=(2, count))
    crops = sliding_window_view(padded, (height, width), (2, 3))[np.arange(count), :, top, left]
    mirrored = rng.random(count) < 0.5
    crops[mirrored] = crops[mirrored][..., ::-1]
    return crops


def jitter(pixels: np.ndarray, rng: np.random.Generator, reach: float) -> np.ndarray:
    """uint8 [N,C,H,W] -> float32 in [0, 1], with other brightness, contrast and saturation.

    Together the three are one affine map of the colours, so the pixels are mixed only once.
    """
    count, channels = pixels.shape[:2]
    brightness, contrast, saturation = rng.uniform(1 - reach, 1 + reach, (3, count, 1, 1))
    colours = pixels.reshape(count, channels, -1).astype(np.float32)
    to_grey = np.array([_LUMA[channels]], np.float32)
    mean_grey = to_grey @ colours.mean(-1, keepdims=True)
    mixing = contrast * (saturation * np.eye(channels) + (1 - saturation) * to_grey)
    images = (brightness / 255 * mixing).astype(np.float32) @ colours
    images += (brightness / 255 * (1 - contrast) * mean_grey).astype(np.float32)
    return images.clip(0, 1, out=images).reshape(pixels.shape)
