from pathlib import Path

import pytest

from tests.pages import run_python_on


def test_the_script_in_the_references_style_learns(omniglot_data, tmp_path, monkeypatch):
    monkeypatch.setenv("FEW_SHOT_DATA", str(omniglot_data.resolve()))
    monkeypatch.chdir(tmp_path)
    first, last = run_python_on("docs/migrating.md")["history"]
    assert last["loss"] < first["loss"] and last["val_1-shot_5-way_acc"] > 0.5
    assert Path("models/proto.pdparams").is_file() and Path("logs/proto.csv").is_file()


@pytest.mark.slow
def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_python_on("docs/training.md")["score"]["ways"] == 20
