import numpy as np
import paddle
import pytest
from paddle import nn

from few_shot import FewShotError
from few_shot.callbacks import Callback, EarlyStopping, EvaluateMetrics
from few_shot.eval import evaluate
from few_shot.metrics import categorical_accuracy
from few_shot.train import fit


@pytest.fixture
def batches():
    """Two separable classes, in batches of unequal size."""
    x = np.random.default_rng(0).normal(size=(40, 2)).astype("float32")
    y = (x[:, 0] > 0).astype("int64")
    return [(paddle.to_tensor(x[part]), paddle.to_tensor(y[part])) for part in np.s_[:30, 30:]]


def run(batches, epochs=2, lr=0.5, **arguments):
    paddle.seed(0)
    model = nn.Linear(2, 2)
    optimiser = paddle.optimizer.SGD(lr, parameters=model.parameters())
    return fit(model, optimiser, nn.CrossEntropyLoss(), epochs, batches, tuple, **arguments)


class Recorder(Callback):
    def __init__(self):
        self.calls = []

    def on_train_begin(self, logs=None):
        self.calls.append("begin")

    def on_epoch_begin(self, epoch, logs=None):
        self.calls.append(f"epoch {epoch}")

    def on_batch_begin(self, batch, logs=None):
        self.calls.append(f"batch {batch}")

    def on_batch_end(self, batch, logs=None):
        self.calls.append(f"/batch {batch}")

    def on_epoch_end(self, epoch, logs=None):
        self.calls.append(f"/epoch {epoch}")

    def on_train_end(self, logs=None):
        self.calls.append("end")


def test_fit_learns_and_reports_on_standard_error(batches, capsys):
    history = run(batches, 20, metrics=["categorical_accuracy"])
    assert history[-1]["loss"] < history[0]["loss"] / 2
    assert history[-1]["categorical_accuracy"] > 0.9
    printed = capsys.readouterr()
    assert "Epoch 20/20: loss" in printed.err and not printed.out


def test_hooks_run_in_order_and_metrics_are_optional(batches, capsys):
    recorder = Recorder()
    run(batches, 1, callbacks=[recorder], verbose=False)
    steps = ["batch 0", "/batch 0", "batch 1", "/batch 1"]
    assert recorder.calls == ["begin", "epoch 1", *steps, "/epoch 1", "end"]
    assert not capsys.readouterr().err


def test_means_weigh_batches_by_size_and_take_any_function(batches):
    def size(y, y_pred):
        return len(y)

    (logs,) = run(
        batches, 1, lr=0.0, metrics=[size], callbacks=[EvaluateMetrics(batches, "v_", "!")]
    )
    assert logs["size"] == logs["v_size!"] == (30 * 30 + 10 * 10) / 40
    assert logs["v_loss!"] == pytest.approx(logs["loss"])


def test_a_callback_can_stop_training(batches):
    assert len(run(batches, 9, lr=0.0, callbacks=[EarlyStopping("loss", patience=2)])) == 3


def test_a_loss_that_is_not_finite_stops_before_the_epoch_ends(batches):
    batches[1] = (batches[1][0] * float("nan"), batches[1][1])
    recorder = Recorder()
    with pytest.raises(FewShotError, match=r"not finite.*step 2 of epoch 1"):
        run(batches, callbacks=[recorder])
    assert recorder.calls[-2:] == ["batch 1", "end"]


def test_a_spent_loader_and_an_unknown_metric_are_named(batches):
    with pytest.raises(FewShotError, match="no batches in epoch 2"):
        run(iter(batches))
    with pytest.raises(FewShotError, match="categorical_accuracy"):
        run(batches, metrics=["acuracy"])


def test_evaluate_needs_no_loss_and_leaves_the_model_as_it_was(batches):
    model = nn.Sequential(nn.BatchNorm1D(2), nn.Dropout())
    model[1].eval()
    assert list(evaluate(model, batches, tuple, ["categorical_accuracy"])) == [
        "val_categorical_accuracy"
    ]
    assert model[0].training and not model[1].training
    assert not model[0]._mean.numpy().any()


@pytest.mark.parametrize("shape", [[4], [4, 1]])
def test_accuracy_takes_labels_as_a_row_or_a_column(shape):
    y = paddle.to_tensor([0, 1, 2, 0]).reshape(shape)
    assert categorical_accuracy(y, paddle.eye(4)) == 0.75
