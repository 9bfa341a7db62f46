"""The `glyphs` data set: invented alphabets that need no download."""

from pathlib import Path

from few_shot.datasets.cache import cached_classes
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.images import ImageSettings, prepare_pixels
from few_shot.datasets.reading import read_classes
from few_shot.datasets.splits import Splits
from few_shot.datasets.strokes import CHARACTERS_PER_ALPHABET, draw_glyph

_ALPHABETS = {"train": range(20), "val": range(20, 23), "test": range(23, 28)}
_HANDS = 20


def glyph_splits(split: str, settings: ImageSettings, data: Path) -> Splits:
    """Each part is drawn when it is first asked for. `data` is not used."""
    return Splits("glyphs", split, settings, lambda part: _draw(part, settings), rotatable=True)


def _draw(part: str, settings: ImageSettings) -> ClassSet:
    drawings = {
        f"Glyphs{alphabet + 1:02}/character{position + 1:02}": [
            (alphabet * CHARACTERS_PER_ALPHABET + position, hand) for hand in range(_HANDS)
        ]
        for alphabet in _ALPHABETS[part]
        for position in range(CHARACTERS_PER_ALPHABET)
    }

    def build() -> ClassSet:
        return read_classes(
            "Drawing glyphs",
            drawings,
            settings,
            lambda drawing: prepare_pixels(draw_glyph(*drawing), settings),
        )

    # A few drawings stand for the code that draws, so that a change to it renews the cache.
    samples = [draw_glyph(character, hand=0).tobytes().hex() for character in range(8)]
    return cached_classes(f"glyphs-{part}", [drawings, samples], settings, build)
