"""Drawing invented characters as a person would: the same strokes, a little different each time."""

import numpy as np
from PIL import Image, ImageDraw

from few_shot.errors import FewShotError
from few_shot.settings import MAX_IMAGE_SIZE

CHARACTERS_PER_ALPHABET = 20

# Lengths are in the pixels of Omniglot's 105×105 canvas.
_CANVAS = 105
_PEN_WIDTH = 5
_POINTS_PER_STROKE = 24


def draw_glyph(character: int, hand: int, size: int = 105) -> Image.Image:
    rng = np.random.RandomState([character])
    wobble = np.random.RandomState([character, hand])
    image = Image.new("L", (size, size), 255)
    for _ in range(3):
        points = rng.uniform(20, 85, (3, 2)) + wobble.normal(0, 4, (3, 2))
        ImageDraw.Draw(image).line((points * size / 105).ravel().tolist(), 0, 5)
    return image
