"""Preparing images for a model, with an eye on drawings that are the wrong way round."""

import logging
import os

import numpy as np

from few_shot.datasets.decoding import ImageSource
from few_shot.datasets.images import ImageSettings, prepare_image

log = logging.getLogger(__name__)


class ImageReader:
    """Warns once, since such images get confident wrong answers and no error."""

    def __init__(self, settings: ImageSettings, invert: bool) -> None:
        self.settings, self.invert = settings, invert
        self._watching = settings.style == "glyph"

    def read(self, source: ImageSource) -> np.ndarray:
        """float32 [C,H,W]"""
        image = prepare_image(source, self.settings, self.invert)
        if self._watching and _is_light_on_dark(image):
            self._watching = False
            log.warning(self._complaint(), source if _is_path(source) else "An image")
        return image

    def _complaint(self) -> str:
        if self.invert:
            return (
                "%s looks dark on light already, so inverting it will spoil the answers. If all "
                "the images are like that, leave out --invert (invert=True in Python); if only "
                "some are, make them match."
            )
        return (
            "%s looks inverted: it is light on dark, and this model expects dark on light. If all "
            "the images are like that, add --invert (invert=True in Python); if only some are, "
            "make them match."
        )


def _is_path(source: ImageSource) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_light_on_dark(image: np.ndarray) -> bool:
    """Both tests are needed: a bold shape has a light border, and a framed one a light inside."""
    if image.mean() >= 0.5:
        return False
    return bool(image[:, [0, -1]].mean() + image[:, :, [0, -1]].mean() < 1)
