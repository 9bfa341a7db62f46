import json
import sys

import pytest

from few_shot.train.__main__ import main
from tests.train.tiny import flags, read_log


def test_a_resumed_run_has_each_epoch_once(tmp_path, capsys):
    visualdl = pytest.importorskip("visualdl", reason="the visualdl extra is not installed")
    for epochs in 1, 3:
        assert main([*flags(tmp_path, epochs=epochs), "--resume", "--visualdl", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["epochs"] == epochs
    (file,) = (tmp_path / "visualdl").iterdir()
    reader, log = visualdl.LogReader(file_path=str(file)), read_log(tmp_path)
    for name in "loss", "accuracy", "val_loss", "val_accuracy", "lr":
        points = reader.get_data("scalar", name)
        assert [point.id for point in points] == [1, 2, 3]
        assert [point.value for point in points] == pytest.approx([row[name] for row in log])


def test_without_the_extra_the_run_does_not_begin(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "visualdl", None)
    assert main([*flags(tmp_path / "run"), "--visualdl"]) == 2
    assert 'pip install ".[visualdl]"' in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
