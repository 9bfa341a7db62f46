"""`compare`, on networks such as people port themselves."""

import numpy as np
import paddle
import pytest

pytest.importorskip("torch", reason='parity needs: pip install ".[parity]"')

import torch

from few_shot import FewShotError
from few_shot.parity import compare
from tests.pages import run_python_on

ROWS = np.random.default_rng(0).normal(size=(6, 4))


def perceptrons(activation="Tanh"):
    torch.manual_seed(0)
    return [
        nn.Sequential(nn.Linear(4, 4), getattr(nn, name)(), nn.Linear(4, 2))
        for nn, name in ((paddle.nn, activation), (torch.nn, "Tanh"))
    ]


def test_a_true_port_passes_and_is_left_alone():
    layer, module = perceptrons()
    ours, theirs = layer[0].weight.numpy(), module[0].weight.detach().clone()
    report = compare(layer, module, ROWS)
    assert report, str(report)
    assert {"layer 0", "layer 2", "output", "gradients"} <= {row.stage for row in report.rows}
    np.testing.assert_array_equal(layer[0].weight.numpy(), ours)
    assert torch.equal(module[0].weight, theirs) and module[0].weight.grad is None


def test_the_layer_that_differs_is_named():
    assert compare(*perceptrons("Sigmoid"), ROWS).first_mismatch.stage == "layer 1"


def test_ones_own_copy_of_the_weights_is_checked():
    layer, module = perceptrons()
    for name, tensor in module.state_dict().items():
        layer.state_dict()[name].set_value(tensor.numpy().T.copy())
    assert compare(layer, module, ROWS, copy_weights=False)
    layer[0].weight.set_value(module[0].weight.detach().numpy())
    assert compare(layer, module, ROWS, copy_weights=False).first_mismatch.stage == "layer 0"


def test_paddles_own_batch_norm_keeps_a_biased_variance():
    row = compare(paddle.nn.BatchNorm1D(4), torch.nn.BatchNorm1d(4), ROWS).first_mismatch
    assert (row.stage, row.tensor) == ("running statistics", "running_var")


def test_tensors_of_either_framework_serve_as_inputs():
    assert compare(*perceptrons(), torch.tensor(ROWS, requires_grad=True))
    assert compare(*perceptrons(), paddle.to_tensor(ROWS, stop_gradient=False))


def test_integer_inputs_several_outputs_and_no_weights():
    assert compare(paddle.nn.Embedding(5, 3), torch.nn.Embedding(5, 3), [[0, 4], [2, 2]])
    assert compare(paddle.nn.LSTM(4, 3, 2), torch.nn.LSTM(4, 3, 2, batch_first=True), ROWS[None])
    assert compare(paddle.nn.ReLU(), torch.nn.ReLU(), ROWS)


def test_an_output_that_one_side_lacks_is_a_mismatch():
    class Twice(paddle.nn.Layer):
        def forward(self, x):
            return x, 0 * x

    assert compare(Twice(), torch.nn.Identity(), ROWS).first_mismatch.stage == "output"


def test_nan_is_never_a_match():
    report = compare(paddle.nn.Tanh(), torch.nn.Tanh(), ROWS * np.nan)
    assert not report and report.to_json()["first_mismatch"]["relative"] is None


def test_networks_that_cannot_be_compared_are_refused():
    layer, module = perceptrons()
    with pytest.raises(FewShotError, match="and then a torch"):
        compare(module, layer, ROWS)
    with pytest.raises(FewShotError, match=r"weight is \[2, 4\] .* and \[3, 4\]"):
        compare(paddle.nn.Linear(4, 2), torch.nn.Linear(4, 3), ROWS)


def test_the_example_in_the_docs():
    assert run_python_on("docs/parity.md")["report"]
