"""The training scripts in `examples/`, run briefly."""

import runpy
import sys
from pathlib import Path

import pytest

from few_shot.checkpoints import load_model

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def history_of(script, flags=""):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [script, *flags.split()])
        return runpy.run_path(str(EXAMPLES / script), run_name="__main__")["history"]

    return history_of


@pytest.mark.parametrize(
    ("method", "folder", "flags"),
    [
        ("proto", "proto_nets", "--epoch-len 2"),
        ("matching", "matching_nets", "--epoch-len 8"),
        ("maml", "maml", "--epoch-len 2 --eval-batches 1"),
    ],
)
def test_a_method_learns_and_saves_a_model(run, omniglot_data, monkeypatch, method, folder, flags):
    monkeypatch.setenv("FEW_SHOT_DATA", str(omniglot_data.resolve()))
    first, last = run(f"train_{method}.py", f"--epochs 2 {flags}")
    assert last["loss"] < first["loss"] and "val_1-shot_5-way_acc" in last
    assert len(Path("logs", folder, "omniglot.csv").read_text().splitlines()) == 3
    assert load_model(Path("models", folder, "omniglot.pdparams")).card.method == method


def test_ones_own_callback_stops_training_on_ones_own_data(run):
    history = run("train_own_dataset.py")
    assert len(history) < 20 and history[-1]["val_1-shot_5-way_acc"] >= 0.95
