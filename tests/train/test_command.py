import json
import subprocess
import sys

import paddle
import pytest

from few_shot import FewShotError
from few_shot.callbacks import Callback
from few_shot.checkpoints import load_model
from few_shot.checkpoints.model import read_model_file
from few_shot.eval import evaluate_model
from few_shot.train import train
from few_shot.train.__main__ import main
from tests.train.tiny import TINY, VARIANTS, bits, flags, read_log


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_run_reports_what_eval_finds_in_its_folder(tmp_path, capsys, variant):
    assert main([*flags(tmp_path, **VARIANTS[variant]), "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert results == json.loads((tmp_path / "results.json").read_text())
    assert evaluate_model(tmp_path, episodes=3).items() <= results.items()
    assert [row["epoch"] for row in read_log(tmp_path)] == [1, 2, 3]
    assert load_model(tmp_path / "last.safetensors").card.method == variant


def test_training_learns(tmp_path):
    larger = {
        "width": 16,
        "k_train": 10,
        "episodes_per_epoch": 40,
        "epochs": 1,
        "test_episodes": 40,
    }
    untrained = train(out=tmp_path / "a", **TINY | larger | {"lr": 0, "episodes_per_epoch": 1})
    trained = train(out=tmp_path / "b", **TINY | larger | {"lr": 0.01})
    assert trained["accuracy"] > untrained["accuracy"] + 0.1


def test_the_best_epoch_is_the_one_that_validation_prefers(tmp_path):
    class Prefer(Callback):
        def on_epoch_end(self, epoch, logs):
            logs["val_accuracy"] = float(epoch == 2)

    results = train(out=tmp_path / "three", callbacks=[Prefer()], **TINY)
    train(out=tmp_path / "two", **TINY | {"epochs": 2})
    best = read_model_file(tmp_path / "three" / "best.safetensors").weights
    second = read_model_file(tmp_path / "two" / "last.safetensors").weights
    assert results["best_epoch"] == 2
    assert all((best[name] == second[name]).all() for name in second)
    assert evaluate_model(tmp_path / "three", episodes=3)["loss"] == results["loss"]


def test_validation_is_eval_on_the_validation_classes(tmp_path):
    train(out=tmp_path, **TINY, seed=7)
    score = evaluate_model(
        tmp_path / "last.safetensors", part="val", k_test=3, q_test=2, episodes=4
    )
    assert score["loss"] == read_log(tmp_path)[-1]["val_loss"]


def test_the_cards_command_makes_the_same_model_and_another_seed_does_not(tmp_path):
    train(out=tmp_path / "a", **TINY | {"epochs": 1})
    train(out=tmp_path / "a", resume=True, epochs=2)
    words = [*load_model(tmp_path / "a").card.command.split()[2:], "--report", "False"]
    assert main([*words, "--out", str(tmp_path / "b")]) == 0
    assert main([*words, "--out", str(tmp_path / "c"), "--seed", "1"]) == 0
    assert bits(tmp_path / "a") == bits(tmp_path / "b") != bits(tmp_path / "c")


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("constant", [1, 1, 1]),
        ("step", [1, 1, 0.5]),
        ("cosine", [1, 0.75, 0.25]),
    ],
)
def test_schedules(tmp_path, schedule, shares):
    train(out=tmp_path, **TINY, schedule=schedule, halve_after=2)
    assert [row["lr"] / 1e-3 for row in read_log(tmp_path)] == pytest.approx(shares)


def test_clipping_takes_effect(tmp_path):
    train(out=tmp_path, **TINY | {"epochs": 1}, clip_norm=1e-6)
    extras = read_model_file(tmp_path / "last.safetensors").extra_tensors
    assert 0 < max(abs(x).max() for name, x in extras.items() if "moment1" in name) < 1e-6


def test_the_references_maml_flags_and_the_default_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = (
        "--method maml --dataset glyphs --width 4 --test-episodes 2 --dtype float64 "
        "--n 2 --k 3 --q 1 --order 1 --inner-train-steps 1 --inner-val-steps 1 --inner-lr 0.1 "
        "--meta-lr 0.01 --meta-batch-size 2 --epochs 1 --epoch-len 1 --eval-batches 1 "
        "--report False"
    )
    assert main(words.split()) == 0
    printed = capsys.readouterr().out
    assert "3-way 2-shot accuracy" in printed and "transductive" in printed
    weights = read_model_file(tmp_path / "runs" / "maml-glyphs" / "best.safetensors").weights
    assert {x.dtype.name for x in weights.values()} == {"float64"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"k_train": 9000}, "Lower --k-train"),
        ({"k_test": 9000}, "Lower --k-test"),
        ({"n_val": 19}, "lower --n-val or --q-val"),
        ({"inner_lr": 0.1}, "belongs to --method maml"),
        ({"method": "maml", "k_test": 20}, "head for 3 classes"),
        ({"epochs": 0}, "--epochs must be at least 1"),
        ({"episodes_per_epoch": 10**9}, "limit"),
        ({"dataset": "omniglot", "data": "nowhere"}, "few-shot prepare"),
        ({"split": "vinyals"}, "no split"),
        pytest.param(
            {"device": "gpu"},
            "pip install paddlepaddle-gpu",
            marks=pytest.mark.skipif(paddle.is_compiled_with_cuda(), reason="a GPU build"),
        ),
    ],
)
def test_bad_input_is_one_message_and_leaves_nothing(tmp_path, capsys, changes, message):
    assert main(flags(tmp_path / "run", **changes)) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_an_unwritable_folder_and_an_unknown_setting_are_named(tmp_path):
    (tmp_path / "file").touch()
    for out in tmp_path / "file", tmp_path / "file" / "run":
        with pytest.raises(FewShotError, match="Give --out a writable folder"):
            train(out=out, **TINY)
    with pytest.raises(FewShotError, match="no setting epoch"):
        train(out=tmp_path, epoch=3)


def test_divergence_stops_the_run_and_saves_nothing(tmp_path, capsys):
    assert main(flags(tmp_path, lr=1e30)) == 2
    assert "not finite" in capsys.readouterr().err
    assert not list(tmp_path.glob("*.safetensors"))


def test_help_does_not_import_paddle():
    script = "import sys, few_shot.train.__main__, few_shot.eval.__main__; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "few_shot.train.flags" in modules and not {"paddle", "numba"} & set(modules)
