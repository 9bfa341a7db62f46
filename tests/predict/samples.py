"""Small models and folders of drawings, for the tests of prediction and of export."""

import csv

import numpy as np
import paddle

from examples.make_parts import draw_part
from few_shot.backbones._weights import BatchNormWeights
from few_shot.checkpoints import Card, new_model
from few_shot.core import Episode
from few_shot.core.registry import METHODS
from few_shot.datasets import ImageSettings, draw_glyph, prepare_image
from few_shot.methods import BackboneOptions

# In sorted order, with unequal shots.
SHOTS = {"=1+1": 2, "alpha beta": 1, "Ωμέγα": 3, "汉字": 2}
CLASSES = list(SHOTS)


def small_model(method="proto", images=None, **options):
    """Untrained, but with real statistics: without them, all images get the same features."""
    images = images or ImageSettings()
    card = Card(method, METHODS[method].options(**options), BackboneOptions(width=16), images)
    model = new_model(card, seed=1)
    for layer in model.learner.sublayers():
        if isinstance(layer, BatchNormWeights):
            layer.momentum = 1.0
    batch = np.stack([prepare_image(draw_glyph(100 + i, 0), images) for i in range(16)])
    with paddle.no_grad():
        if method == "relation":  # Its head has statistics too.
            model.learner(Episode.from_batch(batch, 1, 4, 3))
        else:
            model.learner.encoder(paddle.to_tensor(batch))
    model.learner.eval()
    return model


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def write_support(folder, shots=SHOTS, change=lambda image: image):
    for character, (name, count) in enumerate(shots.items()):
        for hand in range(count):
            save(change(draw_glyph(character, hand)), folder / name / f"{hand}.png")
    return folder


def write_queries(folder, change=lambda image: image):
    """A new drawing of each class."""
    return [
        save(change(draw_glyph(character, 9)), folder / f"{character} {name}.PNG")
        for character, name in enumerate(CLASSES)
    ]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def parts(start, count, flaw=None):
    return [draw_part(seed, flaw)[0] for seed in range(start, start + count)]
