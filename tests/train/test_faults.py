import dataclasses
import errno
import json
import os
import random
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import paddle
import pytest

from few_shot import FewShotError
from few_shot.callbacks import Callback
from few_shot.checkpoints import load_model
from few_shot.core.episode import Episode
from few_shot.datasets.splits import Splits
from few_shot.storage import read_tensors, write_tensors
from few_shot.train import train
from few_shot.train.__main__ import main
from few_shot.train.callbacks import StopSignals
from few_shot.train.folder import RunFolder
from tests.train.tiny import TINY, VARIANTS, bits, files, flags, read_log

posix_only = pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these signals")


class Killed(BaseException):
    pass


@pytest.fixture
def finished(tmp_path):
    train(out=tmp_path, **TINY | {"epochs": 1})
    return tmp_path


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_extended_run_equals_one_left_alone(tmp_path, variant):
    settings = TINY | VARIANTS[variant]
    whole = train(out=tmp_path / "whole", **settings)
    train(out=tmp_path / "parts", resume=True, **settings | {"epochs": 1})
    parts = train(out=tmp_path / "parts", resume=True, epochs=3)
    assert bits(tmp_path / "parts") == bits(tmp_path / "whole")
    assert parts | {"seconds": 0} == whole | {"seconds": 0}


def test_the_plateau_and_early_stopping_survive_a_resume(tmp_path):
    class Stalled(Callback):
        """Makes every epoch's validation the same, by giving it the first epoch's weights."""

        def on_batch_end(self, batch, logs):
            self.model.load_weights(weights)

    train(out=tmp_path / "seed", **TINY | {"epochs": 1})
    weights = load_model(tmp_path / "seed").learner.weights()
    settings = TINY | {"schedule": "loss-plateau", "halve_after": 2, "patience": 5}
    for epochs in 2, 4, 9, 12:
        settings["epochs"] = epochs
        train(out=tmp_path / "run", resume=True, callbacks=[Stalled()], **settings)
    assert [row["lr"] / 1e-3 for row in read_log(tmp_path / "run")] == [1, 1, 1, 0.5, 0.5, 0.25]


def test_death_before_any_one_write_resumes_to_the_same_bits(tmp_path, monkeypatch):
    settings, replace, writes, fatal = TINY | {"epochs": 2}, Path.replace, [], None

    def replace_or_die(partial, target):
        if tmp_path in target.parents:
            writes.append(target)
            if len(writes) == fatal:
                raise Killed
        return replace(partial, target)

    monkeypatch.setattr(Path, "replace", replace_or_die)
    train(out=tmp_path / "whole", **settings)
    assert len(writes) >= 6
    for fatal in range(1, len(writes) + 1):
        writes.clear()
        out = tmp_path / str(fatal)
        with pytest.raises(Killed):
            train(out=out, **settings)
        (out / ".last.safetensors.1.partial").touch()
        train(out=out, resume=True, **settings)
        assert bits(out) == bits(tmp_path / "whole")
        assert files(out).keys() == files(tmp_path / "whole").keys()


def test_a_full_disk_keeps_the_previous_checkpoint(finished, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    class FillDisk(Callback):
        def on_epoch_end(self, epoch, logs):
            monkeypatch.setattr(os, "fsync", full)

    before = bits(finished), files(finished).keys()
    with pytest.raises(FewShotError, match="No space left"):
        train(out=finished, resume=True, epochs=2, callbacks=[FillDisk()])
    assert (bits(finished), files(finished).keys()) == before


def test_a_run_is_never_overwritten_and_resuming_a_finished_one_changes_nothing(finished, capsys):
    before = files(finished)
    assert main(flags(finished)) == 2
    assert "Add --resume" in capsys.readouterr().err
    assert main([*flags(finished, lr=0.5), "--resume"]) == 2
    assert "--lr was 0.001 and is now 0.5" in capsys.readouterr().err
    assert main(["--out", str(finished), "--resume", "--report", "False"]) == 0
    assert files(finished) == before


def test_a_model_without_its_run_is_never_overwritten(finished):
    (finished / "last.safetensors").unlink()
    with pytest.raises(FewShotError, match=r"no last\.safetensors"):
        train(out=finished, resume=True, **TINY)


def test_a_second_run_in_the_folder_is_refused(tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(FewShotError, match="Another run"):
        train(out=tmp_path, resume=True, **TINY)


def test_changed_data_is_named(finished, monkeypatch):
    part = Splits.part

    def inverted_val(splits, name):
        classes = part(splits, name)
        return dataclasses.replace(classes, pixels=~classes.pixels) if name == "val" else classes

    monkeypatch.setattr(Splits, "part", inverted_val)
    with pytest.raises(FewShotError, match=r"changed data.* the val classes of glyphs"):
        train(out=finished, resume=True, epochs=2)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tensors, run: run.pop("history"), "lacks the state"),
        (lambda tensors, run: run["history"][0].pop("val_loss"), "lacks the state"),
        (lambda tensors, run: run["settings"].update(warp=9), "Upgrade"),
        (lambda tensors, run: tensors.pop(_first(tensors, "optimiser/")), "lacks the state"),
        (lambda tensors, run: tensors.pop(_first(tensors, "best/")), "lacks the state"),
    ],
)
def test_a_checkpoint_that_cannot_be_resumed_says_so(finished, damage, message):
    tensors, card = read_tensors(finished / "last.safetensors")
    damage(tensors, card["notes"]["run"])
    write_tensors(finished / "last.safetensors", tensors, card)
    before = files(finished)
    with pytest.raises(FewShotError, match=message):
        train(out=finished, resume=True, epochs=2)
    assert files(finished) == before


def _first(tensors, group):
    return min(name for name in tensors if group in name)


@pytest.mark.parametrize("converted", [True, False])
def test_a_signal_stops_training_even_if_its_exception_is_lost(converted):
    with pytest.raises(KeyboardInterrupt), StopSignals() as signals:
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            if converted:
                raise OSError from None
        signals.on_batch_end(0, {})


def start(words, until="Epoch 1/"):
    """A training process that has just printed a line that starts with `until`."""
    command = [sys.executable, "-m", "few_shot.train", *words]
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    for line in process.stderr:
        if line.startswith(until):
            return process
    pytest.fail(f"Training ended with status {process.wait()} before {until!r}")


@posix_only
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_prints_a_command_that_resumes(tmp_path, number):
    with start(flags(tmp_path / "my run", epochs=10_000)) as process:
        process.send_signal(number)
        printed = process.stderr.read()
    assert process.returncode == 128 + number and "Traceback" not in printed
    words = shlex.split(printed.splitlines()[-1])
    assert words[:3] == ["python", "-m", "few_shot.train"]
    epochs = len(read_log(tmp_path / "my run")) + 2
    assert main([*words[3:], "--epochs", str(epochs)]) == 0
    assert len(read_log(tmp_path / "my run")) == epochs


@pytest.mark.parametrize(
    ("variant", "kills"),
    [("proto", 1), *(pytest.param(variant, 7, marks=pytest.mark.slow) for variant in VARIANTS)],
)
def test_killed_runs_resume_to_the_same_bits(tmp_path, variant, kills):
    killed, moments = tmp_path / "killed", random.Random(variant)
    for _ in range(kills):
        words = [*flags(killed, **VARIANTS[variant], epochs=10_000), "--resume"]
        with start(words, until="Epoch") as process:
            time.sleep(moments.uniform(0, 0.2))
            process.kill()
        load_model(killed), load_model(killed / "last.safetensors")
    settings = TINY | VARIANTS[variant] | {"epochs": len(read_log(killed)) + 2}
    train(out=killed, resume=True, **settings)
    train(out=tmp_path / "whole", **settings)
    assert bits(killed) == bits(tmp_path / "whole")


def test_running_out_of_memory_is_one_message(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Episode, "from_batch", lambda *unused: paddle.zeros([1 << 50]))
    assert main(flags(tmp_path)) == 2
    assert "Out of memory" in capsys.readouterr().err


_UNDER_A_CAP = """
import json, resource, sys
import few_shot.train.job
from few_shot.__main__ import main

with open("/proc/self/statm") as file:
    cap = int(file.read().split()[0]) * resource.getpagesize() + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
print(json.dumps([main(words) for words in json.loads(sys.argv[1])]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps the memory as Linux does")
def test_sizes_past_the_limits_are_refused_within_a_gigabyte(finished):
    too_large = [
        ({"image_size": 10**5}, "at most"),
        ({"image_size": 1024, "width": 64, "k_train": 60}, "activations"),
        ({"width": 10**6}, "at most"),
        ({"meta_batch_size": 10**9}, "activations"),
        ({"q_train": 10**12}, "activations"),
        ({"k_val": 10**9}, "at most"),
        ({"method": "maml", "inner_train_steps": 10**9}, "at most"),
        ({"episodes_per_epoch": 10**12}, "images in one draw"),
        ({"val_episodes": 10**30}, "images in one draw"),
        ({"test_episodes": 10**9}, "images in one draw"),
    ]
    commands = [["train", *flags(finished / "new", **changes)] for changes, _ in too_large]
    commands.append(["eval", str(finished), "--episodes", str(10**9)])
    commands = [[*words, "--threads", "1", "--device", "cpu"] for words in commands]
    script = [sys.executable, "-c", _UNDER_A_CAP, json.dumps(commands)]
    done = subprocess.run(script, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == [2] * len(commands) and not (finished / "new").exists()
    errors = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    for error, (_, cause) in zip(errors, [*too_large, (None, "in one draw")], strict=True):
        assert cause in error
