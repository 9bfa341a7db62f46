"""Checkpoints that the reference and the earlier Paddle port wrote."""

import json

import pytest

from few_shot.__main__ import main
from few_shot.checkpoints import load_model
from few_shot.convert import convert
from tests.checkpoints.weights import assert_same_bits

pytest.importorskip("torch", reason="the reference's checkpoints need torch")

# What each file's shapes do not tell.
OPTIONS = {
    "proto_l2.pth": {},
    "matching_l2.pth": {"distance": "l2"},
    "matching_cosine_fce.pth": {},
    "maml_init.pth": {},
    "matching_l2_paddle21.pdparams": {"distance": "l2"},
}

# Accuracies in PyTorch, in %, and how far ours may lie from them.
PROTOCOLS = [(5, 1), (5, 5), (20, 1), (20, 5)]
SCORES = {
    "proto_l2.pth": ([98.45, 99.59, 95.49, 98.82], 0.4),
    "matching_l2.pth": ([97.34, 99.32, 92.07, 97.86], 0.4),
    "matching_l2_paddle21.pdparams": ([77.33, 90.34, 54.90, 75.64], 1.0),
}


@pytest.fixture
def folder(shared):
    return shared / "reference" / "checkpoints"


@pytest.mark.parametrize("name", OPTIONS)
def test_a_checkpoint_keeps_its_bits_through_every_format(folder, name, tmp_path):
    path = folder / name
    original = load_model(path, dtype=None, **OPTIONS[name])
    assert name.startswith(original.card.method)
    assert getattr(original.card.options, "fce", False) == ("fce" in name)
    path = convert(path, tmp_path / "model.safetensors", **OPTIONS[name])
    for suffix in (".pdparams", ".pth"):
        path = convert(path, path.with_suffix(suffix))
    learner, card = load_model(path, dtype=None)
    assert card == original.card
    assert {array.dtype.name for array in learner.weights().values()} == {"float64"}
    assert_same_bits(learner.weights(), original.learner.weights())


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIONS)
def test_a_converted_checkpoint_passes_parity(folder, name, tmp_path, capsys):
    path = convert(folder / name, tmp_path / "model.safetensors", **OPTIONS[name])
    assert main(["parity", str(path), "--threads", "1"]) == 0, capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(("ways", "shots"), PROTOCOLS)
@pytest.mark.parametrize("name", SCORES)
def test_eval_agrees_with_pytorch(folder, omniglot_data, name, ways, shots, capsys):
    flags = f"--distance l2 --k-test {ways} --n-test {shots} --episodes 10000 --threads 1 --json"
    assert main(["eval", str(folder / name), "--data", str(omniglot_data), *flags.split()]) == 0
    score = json.loads(capsys.readouterr().out)
    print(name, ways, shots, f"{100 * score['accuracy']:.2f} ± {100 * score['ci95']:.2f}")
    figures, margin = SCORES[name]
    assert abs(100 * score["accuracy"] - figures[PROTOCOLS.index((ways, shots))]) <= margin
