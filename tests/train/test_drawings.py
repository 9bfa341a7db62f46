"""What trains `drawings`: tidied images, and Muon."""

import numpy as np
import paddle
from PIL import ImageOps

from few_shot.checkpoints import load_model
from few_shot.datasets import draw_glyph
from few_shot.train import train
from few_shot.train.flags import TrainOptions
from few_shot.train.optimiser import new_optimiser
from tests.train.tiny import TINY


def test_a_run_on_tidied_scans_stores_the_step(tmp_path):
    for part, characters in {"train": range(3), "val": range(3, 6), "test": range(6, 9)}.items():
        for character in characters:
            folder = tmp_path / "scans" / part / str(character)
            folder.mkdir(parents=True)
            for hand in range(3):
                ImageOps.invert(draw_glyph(character, hand, 40)).save(folder / f"{hand}.png")
    settings = TINY | {"dataset": tmp_path / "scans", "epochs": 1, "width": 8, "optimiser": "muon"}
    train(**settings, tidy=True, out=tmp_path / "run")
    images = load_model(tmp_path / "run").card.images
    assert (images.style, images.channels, images.tidy) == ("glyph", 1, True)


def test_muon_moves_a_kernel_equally_far_in_all_directions():
    rng, spreads = np.random.default_rng(0), {}
    gradient = rng.normal(size=72) + 0.5 * rng.normal(size=(16, 72))  # One direction dominates.
    for name in "adam", "muon":
        layer = paddle.nn.Conv2D(8, 16, 3)
        optimiser = new_optimiser(layer, TrainOptions(optimiser=name, lr=0.01))
        before = layer.weight.numpy()
        (layer.weight.reshape([16, 72]) * paddle.to_tensor(gradient, "float32")).sum().backward()
        optimiser.step()
        move = (layer.weight.numpy() - before).reshape(16, 72)
        assert (move * gradient).sum() < 0
        spreads[name] = np.linalg.cond(move)
    assert spreads["muon"] < 2 < 5 < spreads["adam"]
