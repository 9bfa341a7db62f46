"""Paddle on a `.pdparams` file, against PyTorch on the `.pth` file of the same weights."""

import numpy as np
import pytest

pytest.importorskip("torch", reason='parity needs: pip install ".[parity]"')

import torch

from few_shot.checkpoints import Card, load_model
from few_shot.ops import fused
from few_shot.parity.learners import check_model, check_pair
from few_shot.parity.samples import seeded_model
from tests.parity.make_files import FILES, NETWORKS, write_pair

ONE_SHOT, SEVERAL_SHOTS = (1, 1), (2, 3)

CASES = [
    *(
        (name, shots, {"distance": distance})
        for name in ("proto_grey", "matching_grey")
        for distance in ("l2", "cosine", "dot")
        for shots in (ONE_SHOT, SEVERAL_SHOTS)
    ),
    ("proto_colour", ONE_SHOT, {}),
    ("matching_colour", SEVERAL_SHOTS, {}),
    ("fce1_grey", ONE_SHOT, {"distance": "cosine"}),
    ("fce1_grey", SEVERAL_SHOTS, {"distance": "l2"}),
    ("fce2_grey", ONE_SHOT, {"distance": "l2"}),
    ("fce2_grey", SEVERAL_SHOTS, {"distance": "cosine"}),
    *(
        ("maml_grey", shots, {"order": order, "inner_train_steps": steps, "inner_val_steps": steps})
        for order in (1, 2)
        for steps, shots in ((1, (2, 1)), (3, ONE_SHOT))
    ),
    ("maml_colour", (1, 2, 1), {}),
]


def case_name(value):
    parts = value.values() if isinstance(value, dict) else value
    return value if isinstance(value, str) else "_".join(map(str, parts))


@pytest.mark.parametrize(("name", "shots", "options"), CASES, ids=case_name)
def test_a_pair_agrees_at_every_stage(name, shots, options, device, monkeypatch):
    calls, kernels = [], fused.conv_blocks
    monkeypatch.setattr(fused, "conv_blocks", lambda *given: calls.append(1) or kernels(*given))
    model = load_model(FILES / f"{name}.pdparams", **options)
    report = check_pair(model, torch.load(FILES / f"{name}.pth", weights_only=True), shots)
    print(report)
    assert report
    assert bool(calls) == (NETWORKS[name].width == 32 and device == "cpu")
    assert {(row.mode, row.stage) for row in report.rows} >= {
        ("eval", "logits"),
        ("train", "logits"),
        ("train", "gradients"),
    }


@pytest.mark.parametrize("name", NETWORKS)
def test_the_script_makes_the_committed_weights(name, tmp_path):
    write_pair(name, tmp_path)
    paths = [folder / (name + end) for folder in (FILES, tmp_path) for end in (".pth", ".pdparams")]
    first, *others = (load_model(path).learner.weights() for path in paths)
    for weights in others:
        np.testing.assert_equal(weights, first)


def test_running_variances_near_zero_are_no_mismatch():
    model = seeded_model(Card("maml", None))
    weights = model.learner.weights()
    model.learner.load_weights({k: x * 1e-6 if "_var" in k else x for k, x in weights.items()})
    report = check_model(model)
    assert all(row.passed for row in report.rows if row.dtype == "float64"), str(report)
