"""Every method's defaults learn, from a new backbone."""

import numpy as np
import pytest

from few_shot.callbacks import Callback
from few_shot.train import train
from few_shot.train.plan import new_plan
from tests.methods import TRAINED


class Losses(Callback):
    def __init__(self):
        super().__init__()
        self.seen = []

    def on_batch_end(self, batch, logs):
        self.seen.append(float(logs["loss"]))


@pytest.mark.parametrize(
    ("given", "photos", "expected"),
    [
        ({}, False, ("adam", 5e-3)),
        ({}, True, ("sgd", 0.1)),
        ({"lr": 0.05}, False, ("sgd", 0.05)),
        ({"optimiser": "sgd"}, False, ("sgd", 0.1)),
    ],
)
def test_the_baselines_optimiser_suits_the_data(given, photos, expected):
    training = new_plan({"method": "baseline", **given}, photos).training
    assert (training.optimiser, training.lr) == expected


@pytest.mark.slow
@pytest.mark.parametrize("method", TRAINED)
def test_a_method_learns_drawings(method, tmp_path):
    """The loss must fall, and below that of a guess."""
    settings = {
        "baseline": {"episodes_per_epoch": 200},
        "maml": {"meta_batch_size": 3},
    }.get(method, {"k_train": 5, "q_train": 4})
    settings |= {"image_size": 32} if method == "fedsnet" else {}
    settings = {"epochs": 1, "episodes_per_epoch": 60, "val_episodes": 3} | settings
    losses = Losses()
    train(out=tmp_path / "run", method=method, dataset="glyphs", callbacks=[losses], **settings)
    first, *_, last = map(np.mean, np.array_split(losses.seen, 4))
    assert last < min(first, np.log(1600) - 0.1 if method == "baseline" else np.log(5))
