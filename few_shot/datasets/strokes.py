"""The `glyphs` data set: invented characters, drawn a little differently each time.

A character is a few walks between neighbouring nodes of a grid. A hand moves the nodes, so
strokes that meet keep meeting. Points are complex numbers, x + iy, with y pointing down.
"""

from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from few_shot.datasets.cache import cached_classes, read_classes
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.splits import Splits
from few_shot.errors import FewShotError
from few_shot.images.preparing import MAX_IMAGE_SIZE, ImageSettings, prepare_pixels

CHARACTERS_PER_ALPHABET = 20

_ALPHABETS = {"train": range(20), "val": range(20, 23), "test": range(23, 28)}
_HANDS = 20
_SIDE = 4
_GRID = np.array([complex(x, y) for x in range(_SIDE) for y in range(_SIDE)])
_PEN_WIDTH = 5 / 105  # Omniglot's, as a share of the canvas.
_ALPHABET_SEED, _CHARACTER_SEED, _HAND_SEED = 1, 2, 3


class _Character(NamedTuple):
    nodes: np.ndarray  # complex [16], as shares of the canvas, measured from its centre
    strokes: list[np.ndarray]  # each [points,16]: its points as weighted sums of the nodes


def glyph_splits(split: str, settings: ImageSettings, data: Path) -> Splits:
    """Each part is drawn when it is first asked for. `data` is not used."""
    return Splits(
        "glyphs", split, settings, lambda part: _draw_part(part, settings), rotatable=True
    )


def _draw_part(part: str, settings: ImageSettings) -> ClassSet:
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


def draw_glyph(character: int, hand: int, size: int = 105) -> Image.Image:
    """Character number `character` as writer number `hand` draws it: black on white, mode "L".

    Any numbers from 0 up will do. Each run of 20 characters is an alphabet with its own style.
    """
    if character < 0 or hand < 0 or not 1 <= size <= MAX_IMAGE_SIZE:
        raise FewShotError(
            f"The character and the hand must be 0 or more, and the size from 1 to "
            f"{MAX_IMAGE_SIZE}, not {character}, {hand} and {size}."
        )
    nodes, strokes = _design(character)
    nodes = _in_hand(nodes, np.random.default_rng([_HAND_SEED, character, hand]))
    image = Image.new("L", (size, size), 255)
    pen, width = ImageDraw.Draw(image), max(1, round(_PEN_WIDTH * size))
    for stroke in strokes:
        points = np.rint((stroke @ nodes + 0.5 + 0.5j) * size).tolist()
        path = [(point.real, point.imag) for point in points]
        pen.line(path, 0, width)
        for point in path:  # Rounds the ends and the joints.
            pen.circle(point, (width - 1) / 2, 0)
    return image


@lru_cache(maxsize=64)
def _design(character: int) -> _Character:
    style = np.random.default_rng([_ALPHABET_SEED, character // CHARACTERS_PER_ALPHABET])
    width, height = style.uniform(0.46, 0.62), style.uniform(0.52, 0.66)
    roundness, diagonals = style.uniform(0.2, 1), style.uniform(0.05, 0.5)
    motif = _walk(style, int(style.integers(len(_GRID))), 3, diagonals, [])

    rng = np.random.default_rng([_CHARACTER_SEED, character])
    walks = [motif] if rng.random() < 0.5 else []
    steps_left = int(rng.integers(7, 12)) - 3 * len(walks)
    while steps_left > 0:
        # Most strokes set out from an earlier one, which holds the character together.
        visited = [node for walk in walks for node in walk]
        start = rng.choice(visited if visited and rng.random() < 0.7 else len(_GRID))
        steps = int(rng.integers(3, 8))
        walks.append(_walk(rng, int(start), min(steps, steps_left), diagonals, walks))
        steps_left -= steps
    strokes = [_smooth(np.eye(len(_GRID))[walk], rng.random() < roundness) for walk in walks]

    nodes = _GRID + _noise(rng, 0.12, len(_GRID))
    ink = np.concatenate(strokes) @ nodes
    return _Character(
        _fit(nodes.real, ink.real, width) + 1j * _fit(nodes.imag, ink.imag, height), strokes
    )


def _walk(
    rng: np.random.Generator, start: int, steps: int, diagonals: float, earlier: list[list[int]]
) -> list[int]:
    """Node numbers along a path that tends to go straight, and shuns lines already drawn."""
    walk = [start]
    for _ in range(steps):
        moves = _GRID - _GRID[walk[-1]]
        odds = (abs(moves) == 1) + diagonals * np.isclose(abs(moves), 2**0.5)
        if len(walk) > 1:
            odds[moves == -moves[walk[-2]]] *= 3
        for path in (*earlier, walk):
            for one, other in pairwise(path):
                if walk[-1] in (one, other):
                    odds[[one, other]] *= 1e-3
        walk.append(int(rng.choice(len(_GRID), p=odds / odds.sum())))
    return walk


def _smooth(points: np.ndarray, rounded: bool) -> np.ndarray:
    """Chaikin's corner cutting, twice, if `rounded`. The ends stay where they are."""
    for _ in range(2 if rounded else 0):
        before, after = points[:-1], points[1:]
        cuts = np.stack([0.75 * before + 0.25 * after, 0.25 * before + 0.75 * after], axis=1)
        points = np.concatenate([points[:1], cuts.reshape(-1, len(_GRID))[1:-1], points[-1:]])
    return points


def _fit(coordinates: np.ndarray, ink: np.ndarray, extent: float) -> np.ndarray:
    """Centre the ink along one axis and give it `extent`, unless it is narrow by design."""
    return (coordinates - (ink.min() + ink.max()) / 2) * extent / max(np.ptp(ink), 2.4)


def _in_hand(nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Turn, scale, shear, bend, shake and shift the nodes."""
    turn, shear, bend = _noise(rng, 0.11, 1), _noise(rng, 0.08, 1), _noise(rng, 0.14, 2)
    moved = nodes * (0.97 + turn) + nodes.conj() * shear
    moved += bend[0] * nodes**2 + bend[1] * abs(nodes) ** 2
    moved += _noise(rng, 0.02, len(nodes)) + _noise(rng, 0.048, 1)
    return moved.real.clip(-0.47, 0.47) + 1j * moved.imag.clip(-0.47, 0.47)


def _noise(rng: np.random.Generator, deviation: float, count: int) -> np.ndarray:
    return rng.normal(0, deviation, 2 * count).view(np.complex128)
