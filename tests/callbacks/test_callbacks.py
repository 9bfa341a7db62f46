import csv

import numpy as np
import paddle
import pytest
import safetensors.numpy
from paddle import nn

from few_shot import FewShotError
from few_shot.callbacks import (
    CallbackList,
    CSVLogger,
    EarlyStopping,
    LearningRateScheduler,
    ModelCheckpoint,
    ReduceLROnPlateau,
)


def drive(callback, values, name="val_loss", model=None):
    """Run an epoch for each of `values`, with the bias set to its number, and return the logs."""
    model = model or nn.Linear(1, 1)
    hooks = CallbackList([callback])
    hooks.set_model(model)
    hooks.set_params({"optimiser": paddle.optimizer.SGD(1.0, parameters=model.parameters())})
    hooks.on_train_begin()
    history = []
    for epoch, value in enumerate(values, 1):
        hooks.on_epoch_begin(epoch)
        model.bias.set_value(np.float32([epoch]))
        history.append({name: value})
        hooks.on_epoch_end(epoch, history[-1])
        if hooks.params.get("stop_training"):
            break
    hooks.on_train_end()
    return history


def rates(history):
    return [logs["lr"] for logs in history]


def test_a_schedule_sees_the_epoch_from_one_and_the_current_rate():
    scheduler = LearningRateScheduler(lambda epoch, lr: lr / 2 if epoch % 2 == 0 else lr)
    assert rates(drive(scheduler, [0] * 4)) == [1, 0.5, 0.5, 0.25]


@pytest.mark.parametrize("rate", [-1.0, float("nan")])
def test_a_schedule_may_not_return_nonsense(rate):
    with pytest.raises(FewShotError, match="epoch 1"):
        drive(LearningRateScheduler(lambda epoch, lr: rate), [0])


@pytest.mark.parametrize(
    ("settings", "values", "expected"),
    [
        ({"patience": 2}, [3, 2, 2, 2, 2, 2, 2], [1, 1, 1, 1, 0.5, 0.5, 0.25]),
        ({"patience": 2}, [3, 3, 2, 2, 1, 1], [1] * 6),
        ({"patience": 1, "cooldown": 2}, [1] * 6, [1, 1, 0.5, 0.5, 0.5, 0.25]),
        ({"patience": 1, "min_lr": 0.4}, [1] * 5, [1, 1, 0.5, 0.4, 0.4]),
        ({"patience": 1, "min_delta": 0.5}, [3, 2.9, 2, 2], [1, 1, 0.5, 0.5]),
        ({"patience": 1, "mode": "max"}, [1, 2, 3, 2, 2], [1, 1, 1, 1, 0.5]),
    ],
)
def test_the_rate_falls_on_a_plateau(settings, values, expected):
    assert rates(drive(ReduceLROnPlateau(factor=0.5, **settings), values)) == expected


def test_early_stopping_waits_for_its_patience():
    values = [0.5, 0.4, 0.6, 0.6, 0.5, 0.9]
    assert len(drive(EarlyStopping("val_acc", patience=2), values, "val_acc")) == 5


def test_a_monitor_that_is_not_logged_names_what_is():
    with pytest.raises(FewShotError, match=r"'val_acc'.*val_loss"):
        drive(EarlyStopping("val_acc"), [1])


@pytest.mark.parametrize(("name", "best_epoch"), [("val_1-shot_5-way_acc", 2), ("val_loss", 3)])
def test_only_the_best_epoch_is_kept(tmp_path, name, best_epoch):
    path = tmp_path / "new" / "best.pdparams"
    drive(ModelCheckpoint(path, name, save_best_only=True), [0.5, 0.9, 0.1, float("nan")], name)
    assert paddle.load(str(path))["bias"].item() == best_epoch


def test_checkpoints_follow_their_period_and_pattern(tmp_path):
    drive(ModelCheckpoint(tmp_path / "{epoch}-{val_loss:.1f}.safetensors", period=2), [4, 3, 2, 1])
    paths = sorted(tmp_path.iterdir())
    assert [path.name for path in paths] == ["2-3.0.safetensors", "4-1.0.safetensors"]
    assert safetensors.numpy.load_file(paths[0])["bias"] == 2


def test_the_log_makes_its_folder_and_appends_under_one_header(tmp_path):
    path = tmp_path / "logs" / "log.csv"
    drive(CSVLogger(path, ";"), [9])
    drive(CSVLogger(path, ";"), [3, 2])
    drive(CSVLogger(path, ";", append=True), [1])
    rows = list(csv.reader(path.read_text().splitlines(), delimiter=";"))
    assert rows == [["epoch", "val_loss"], ["1", "3"], ["2", "2"], ["1", "1"]]


def test_an_unwritable_log_fails_before_the_first_epoch(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FewShotError, match="Cannot write"):
        drive(CSVLogger(tmp_path / "file" / "log.csv"), [])


@pytest.mark.parametrize(
    "make",
    [
        lambda: ReduceLROnPlateau(factor=1),
        lambda: EarlyStopping(mode="up"),
        lambda: ModelCheckpoint("x", period=0),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(FewShotError):
        make()
