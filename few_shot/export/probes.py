"""Inputs of several sizes, on which a graph is compared with its model."""

import io
from collections.abc import Sequence

import numpy as np

from few_shot.datasets.strokes import draw_glyph
from few_shot.embed.encoder import Encoder
from few_shot.gallery.example import Example
from few_shot.images.preparing import ImageSettings, prepare_image

Feed = dict[str, np.ndarray]  # a graph's inputs, in the order of its signature

_BATCH_SIZES = (1, 7, 2)
_MOST_EXAMPLES = 20
# The shots of each class, and the number of queries.
_EPISODES = (((1, 1), 1), ((2, 1, 3, 1, 1), 7), ((1, 2, 2), 2))


def invented_images(settings: ImageSettings, shots: tuple[int, ...] = (1, 1, 1, 1)) -> np.ndarray:
    """float32 [sum(shots),C,H,W], class by class."""
    drawn = [(kind, shot) for kind, count in enumerate(shots) for shot in range(count)]
    draw = draw_glyph if settings.style == "glyph" else _patches
    return np.stack([prepare_image(draw(*each), settings) for each in drawn])


def likenesses(examples: Sequence[Example], encoder: Encoder) -> np.ndarray:
    """float32 [N,C,H,W], from the thumbnails of some examples, or invented if there are none."""
    spaced = examples[:: len(examples) // _MOST_EXAMPLES + 1]
    files = [io.BytesIO(example.thumbnail) for example in spaced]
    images = [encoder.prepare(file) for file in files]
    return np.stack(images) if images else invented_images(encoder.settings)


def batches(images: np.ndarray) -> list[Feed]:
    return [{"images": _blends(images, count)} for count in _BATCH_SIZES]


def as_pixels(images: np.ndarray, settings: ImageSettings, invert: bool) -> Feed:
    """Prepared images [N,C,H,W] as RGB bytes again, at twice the size.

    At another factor, rounding could put a pixel one level apart in two runtimes.
    """
    mean, deviation = (np.reshape(each, (-1, 1, 1)) for each in settings.scaling)
    shares = (images * deviation + mean).clip(0, 1).repeat(3 // settings.channels, 1)
    pixels = np.rint(255 * (1 - shares if invert else shares)).astype(np.uint8)
    return {"pixels": pixels.transpose(0, 2, 3, 1).repeat(2, 1).repeat(2, 2)}


def episodes(settings: ImageSettings, most_ways: int) -> list[Feed]:
    feeds = []
    for counts, queries in _EPISODES:
        support = invented_images(settings, shots := counts[:most_ways])
        labels = np.eye(len(shots), dtype=np.float32).repeat(shots, axis=0)
        query = _blends(support, queries)
        feeds.append({"support": support, "support_labels": labels, "query": query})
    return feeds


def _blends(images: np.ndarray, count: int) -> np.ndarray:
    """Mixtures of two images. On plain ones, probabilities of 0 and 1 would hide most faults."""
    random = np.random.default_rng(count)
    first = random.integers(len(images), size=count)
    second = (first + len(images) // 2) % len(images)
    share = random.uniform(0.35, 0.65, (count, 1, 1, 1)).astype(np.float32)
    return share * images[first] + (1 - share) * images[second]


def _patches(kind: int, shot: int) -> np.ndarray:
    """uint8 [256,256,3]: squares of random colours."""
    squares = np.random.default_rng([kind, shot]).integers(256, size=(8, 8, 3), dtype=np.uint8)
    return squares.repeat(32, axis=0).repeat(32, axis=1)
