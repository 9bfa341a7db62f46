"""The scripts in `examples/`, run briefly."""

import runpy
import shutil
import sys
from pathlib import Path

import pytest

from few_shot import Classifier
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


@pytest.mark.slow
def test_ray_gives_the_labels_of_predict(tmp_path, monkeypatch):
    ray = pytest.importorskip("ray", reason='needs "ray[data]"')
    parquet = pytest.importorskip("pyarrow.parquet")
    classifier = Classifier("drawings").fit(EXAMPLES / "drawings/support")
    classifier.save(tmp_path / "a")
    shutil.copytree(EXAMPLES / "drawings/queries", pile := tmp_path / "pile")
    files = sorted(pile.iterdir())
    (pile / "zero.png").write_bytes(b"damaged")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Without this file in its home, Ray asks the clouds' metadata addresses where it is running.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 2")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["", *(str(tmp_path / x) for x in ("a", "pile", "out"))])
    with ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1"):
        runpy.run_path(str(EXAMPLES / "label_with_ray.py"), run_name="__main__")
    *good, bad = parquet.read_table(tmp_path / "out").sort_by("path").to_pylist()
    assert [row["label"] for row in good] == classifier.predict(files).tolist()
    assert bad["label"] is None and "damaged" in bad["error"]
