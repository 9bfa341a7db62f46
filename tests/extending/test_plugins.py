"""`examples/extend.py` through the commands, and parts that are installed."""

import json
import subprocess
import sys

import pytest

from few_shot.__main__ import VERBS, main
from few_shot.checkpoints import Card, new_model, save_model
from few_shot.core.registry import BACKBONES, METHODS
from few_shot.storage import read_tensors, write_tensors
from tests.pages import ROOT, code_on

EXAMPLE = ROOT / "examples" / "extend.py"
PLUGIN = ["--plugin", str(EXAMPLE)]
DRAWINGS = ROOT / "examples" / "drawings"
TRAIN = "train --method projected --backbone tiny --dataset glyphs --k-train 20 --report False"
SHORT = "--episodes-per-epoch 25 --val-episodes 5 --test-episodes 20 --dimensions 24 --out run"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def forget():
    del METHODS._parts["projected"], BACKBONES._parts["tiny"]


def answer(capsys, *words):
    capsys.readouterr()
    assert main([*words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_example_goes_through_every_verb(capsys):
    answer(capsys, *TRAIN.split(), *SHORT.split(), "--epochs", "1", *PLUGIN)
    results = answer(capsys, *TRAIN.split(), *SHORT.split(), "--epochs", "2", "--resume")
    assert results["epochs"] == 2 and results["accuracy"] > 0.6
    assert results["settings"]["dimensions"] == 24

    command = [sys.executable, "-m", "few_shot", "eval", "run", "--episodes", "20", "--json"]
    anew = json.loads(subprocess.run([*command, *PLUGIN], capture_output=True, check=True).stdout)
    assert anew["loss"] == pytest.approx(results["loss"]) and anew["method"] == "projected"
    assert answer(capsys, "eval", "run", "--episodes", "20", "--sharpness=1")["loss"] > anew["loss"]

    support = ["--support", str(DRAWINGS / "support")]
    assert len(answer(capsys, "predict", "run", *support, str(DRAWINGS / "queries"))) == 5
    pytest.importorskip("paddle2onnx")
    assert answer(capsys, "export", "run", "--out", "run.onnx")["card"]["method"] == "projected"


def test_the_example_is_short_and_is_the_manuals():
    text = EXAMPLE.read_text("utf-8")
    assert len(text.splitlines()) < 80
    backbone, _, method, _ = code_on("docs/extending.md", "python")
    assert backbone.strip() in text and method.strip() in text


def test_a_missing_part_is_named_with_its_file_and_never_imported(tmp_path, capsys):
    assert main(["convert", "proto-omniglot", "unused.pdparams", *PLUGIN]) == 0
    save_model(new_model(Card("projected", None, "tiny")), "model.safetensors")
    forget()
    assert main(["eval", "model.safetensors"]) == 2
    assert "('extend.py') to --plugin" in capsys.readouterr().err

    (tmp_path / "lure.py").write_text("open('ran', 'w')")
    sys.path.append(str(tmp_path))
    tensors, card = read_tensors("model.safetensors")
    write_tensors(
        "model.safetensors", tensors, card | {"method": "lure", "plugins": {"method": "lure"}}
    )
    assert main(["eval", "model.safetensors"]) == 2 and not (tmp_path / "ran").exists()


def test_an_installed_part_is_loaded_only_when_named(tmp_path, capsys, monkeypatch):
    (tmp_path / "their_parts.py").write_bytes(EXAMPLE.read_bytes())
    (info := tmp_path / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    points = "[few_shot.methods]\nprojected = their_parts\ngone = their_absent_module\n"
    (info / "entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    answer(capsys, "eval", "proto-omniglot", "--dataset", "glyphs", "--episodes", "2")
    assert "projected" in METHODS and "their_parts" not in sys.modules
    with pytest.raises(SystemExit):
        main(["train", "--method", "projected", "--help"])
    assert "--sharpness" in capsys.readouterr().out and sys.modules.pop("their_parts")
    assert main(["eval", "proto-omniglot", "--method", "gone"]) == 2
    assert "Install its package again" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --plugin absent.py", "neither a .py file nor a module"),
        ("train --method absent", "to --plugin"),
        ("train --dataset glyphs --epocs 3", "no setting epocs"),
        ("train --dataset glyphs --order 2", "belongs to --method maml"),
        ("eval proto-omniglot --temperature warm", "--temperature must be a number"),
        ("eval proto-omniglot --episods 3", "no option --episods"),
    ],
)
def test_a_wrong_word_gets_one_message(words, message, capsys):
    assert main(words.split()) == 2 and message in capsys.readouterr().err


def test_help_imports_no_paddle():
    script = (
        "import contextlib, sys\nfrom few_shot.__main__ import main\n"
        f"for verb in {list(VERBS)}:\n"
        "    with contextlib.suppress(SystemExit): main([verb, '--help'])\n"
        "sys.exit('paddle' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
