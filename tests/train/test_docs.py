import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def run_examples(page):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL):
        exec(code, names)
    return names


def test_the_script_in_the_references_style_learns(omniglot_data, tmp_path, monkeypatch):
    monkeypatch.setenv("FEW_SHOT_DATA", str(omniglot_data.resolve()))
    monkeypatch.chdir(tmp_path)
    first, last = run_examples("callbacks.md")["history"]
    assert last["loss"] < first["loss"] and last["val_1-shot_5-way_acc"] > 0.5
    assert Path("models/proto.pdparams").is_file() and Path("logs/proto.csv").is_file()


@pytest.mark.slow
def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples("training.md")["score"]["ways"] == 20
