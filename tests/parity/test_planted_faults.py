"""The suite can fail: each classic mistake of a port is caught, at the stage where it is made."""

import numpy as np
import pytest

pytest.importorskip("torch", reason='parity needs: pip install ".[parity]"')

import torch

from few_shot.backbones._weights import BatchNormWeights
from few_shot.checkpoints import load_model, save_model
from few_shot.checkpoints.layouts import Layout
from few_shot.ops import fused, stock
from few_shot.parity import check_model, learners
from few_shot.parity.learners import check_pair
from tests.checkpoints.weights import small_model
from tests.parity.make_files import FILES


def caught_at(report):
    row = report.first_mismatch
    assert not report and f"MISMATCH, first at: {row.stage} ({row.mode} mode" in str(report)
    return row.dtype, row.mode, row.stage


def test_a_linear_weight_left_untransposed(tmp_path, monkeypatch):
    # As many ways as features, so that no shape gives the mistake away.
    save_model(small_model("maml", width=4, k=4, inner_val_steps=1), path := tmp_path / "maml.pth")
    theirs = torch.load(path, weights_only=True)
    assert check_pair(load_model(path), theirs, (1, 1))
    with monkeypatch.context() as patch:
        patch.setattr(Layout, "transposed", ())
        model = load_model(path)
    assert caught_at(check_pair(model, theirs, (1, 1))) == ("float64", "eval", "logits")


@pytest.mark.parametrize("lstm", ["g.lstm.", "f.lstm_cell."])
def test_swapped_lstm_gates(lstm):
    model = load_model(FILES / "fce1_grey.pdparams")
    weights = model.learner.weights()
    for name in (name for name in weights if name.startswith(lstm)):
        entry, forget, cell, output = np.split(weights[name], 4)
        weights[name] = np.concatenate([forget, entry, cell, output])
    model.learner.load_weights(weights)
    report = check_pair(model, torch.load(FILES / "fce1_grey.pth", weights_only=True), (1, 1))
    assert caught_at(report) == ("float64", "eval", "logits")


def test_a_wrong_epsilon(monkeypatch):
    monkeypatch.setattr(stock, "NORM_EPSILON", 1.1e-5)
    assert caught_at(check_model(small_model())) == ("float64", "eval", "block 1")


def test_a_wrong_epsilon_in_the_kernels_alone(device, monkeypatch):
    if device == "gpu":
        pytest.skip("the kernels run on the CPU only")
    monkeypatch.setattr(fused, "NORM_EPSILON", 1e-3)
    report = check_model(small_model(width=32, size=16))
    assert caught_at(report) == ("float32", "eval", "block 1")
    assert report.first_mismatch.kernels == "auto"


def test_a_miss_on_one_float32_episode_is_told_and_not_fatal(monkeypatch):
    measure, misses = learners.measure, [1.1]

    def disturbed_once(ours, theirs, dtype, kernels):
        if dtype == "float32" and misses:
            ours["eval", "logits"][""] *= misses.pop()
        return measure(ours, theirs, dtype, kernels)

    monkeypatch.setattr(learners, "measure", disturbed_once)
    report = check_model(small_model())
    assert report and "float32, stock shows episode 2. Episode 1 differed" in str(report)


def test_a_biased_running_variance(monkeypatch):
    track = BatchNormWeights.track
    monkeypatch.setattr(BatchNormWeights, "track", lambda own, batch, _: track(own, batch, 10**20))
    report = check_model(small_model())
    assert caught_at(report) == ("float64", "train", "running statistics")
    assert report.first_mismatch.tensor.endswith("running_var")


def test_a_dropped_second_order_term(monkeypatch):
    model = small_model("maml", k=2, order=2, inner_val_steps=1)
    assert check_model(model)
    # Left to itself, Paddle silently drops this term of the first convolution.
    monkeypatch.setattr(stock, "tie", lambda x, weight: x)
    assert caught_at(check_model(model)) == ("float64", "train", "gradients")
