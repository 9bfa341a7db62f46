"""The reference's smaller names, each against its definition."""

import numpy as np
import paddle
import pytest
from paddle import nn

from few_shot import FewShotError, models
from few_shot.core import NShotTaskSampler, create_nshot_task_label
from few_shot.datasets import DummyDataset
from few_shot.maml import meta_gradient_step, replace_grad
from few_shot.matching import matching_net_episode
from few_shot.proto import proto_net_episode
from few_shot.utils import copy_weights, mkdir, rmdir

X = np.random.default_rng(0).normal(size=(4, 3, 6, 6)).astype("float32")


@pytest.mark.parametrize(
    ("layer", "x", "expected"),
    [
        (models.Flatten, X, X.reshape(4, -1)),
        (models.GlobalAvgPool2d, X, X.mean((2, 3))),
        (models.GlobalMaxPool1d, X[0], X[0].max(2)),
    ],
)
def test_a_layer_without_weights(layer, x, expected):
    np.testing.assert_allclose(layer()(paddle.to_tensor(x)).numpy(), expected, atol=1e-6)


def test_the_functional_block_is_the_block():
    block, x = models.conv_block(3, 5), paddle.to_tensor(X)
    for weights in block.parameters(), [*block.parameters()[:2], None, None]:
        found = models.functional_conv_block(x, *weights).numpy()
        np.testing.assert_allclose(found, block(x).numpy(), atol=1e-5)


def test_the_two_lstms_are_those_of_the_matching_network():
    network = models.MatchingNetwork(1, 4, 1, True, 1, 1, 6, 2)
    g, f = models.BidrectionalLSTM(6, 1), models.AttentionLSTM(6, 2)
    g.set_state_dict(network.g.state_dict()), f.set_state_dict(network.f.state_dict())
    support, queries = map(paddle.to_tensor, X[0, :2])
    output, hidden, cell = g(support.unsqueeze(1))
    assert hidden.shape == cell.shape == [2, 1, 6]
    np.testing.assert_allclose(output.squeeze(1), network.g(support), atol=1e-6)
    np.testing.assert_allclose(f(support, queries), network.f(support, queries), atol=1e-6)


def test_copy_weights_copies_and_refuses_another_kind():
    source, target = models.conv_block(3, 5), models.conv_block(3, 5)
    copy_weights(source, target)
    source[0].weight.set_value(source[0].weight * 2)
    np.testing.assert_array_equal(target[0].weight * 2, source[0].weight)
    with pytest.raises(FewShotError, match="differ"):
        copy_weights(source, models.conv_block(3, 6))


def test_folders_may_exist_or_not(tmp_path):
    for action, exists in (mkdir, True), (mkdir, True), (rmdir, False), (rmdir, False):
        action(tmp_path / "folder")
        assert (tmp_path / "folder").exists() == exists


def test_replace_grad_is_a_hook():
    layer = nn.Linear(2, 1)
    layer.bias.register_hook(replace_grad({"bias": paddle.to_tensor([7.0])}, "bias"))
    layer(paddle.ones([1, 2])).sum().backward()
    assert layer.bias.grad.item() == 7


class OnVectors(nn.Layer):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(3, 3)
        self.encoder.to(dtype="float64")

    def functional_forward(self, x, weights):
        return paddle.matmul(x, weights["encoder.weight"]) + weights["encoder.bias"]


@pytest.mark.parametrize("step", ["proto", "matching", "maml"])
def test_the_steps_take_plain_vectors(step):
    dataset, model = DummyDataset(n_features=2), OnVectors()
    batch = next(iter(NShotTaskSampler(dataset, 1, 2, 3, 1, seed=0)))
    x = paddle.to_tensor(np.stack([dataset[index][0] for index in batch])) / 100
    assert x.dtype == paddle.float64
    optimiser, before = paddle.optimizer.SGD(0.1, model.parameters()), model.encoder.weight.numpy()
    task = x, create_nshot_task_label(3, 1), 2, 3, 1
    if step == "proto":
        _, found = proto_net_episode(model.encoder, optimiser, nn.NLLLoss(), *task, "l2", True)
    elif step == "matching":
        _, found = matching_net_episode(model, optimiser, nn.NLLLoss(), *task, "l2", False, True)
    else:
        loss = nn.CrossEntropyLoss()
        _, found = meta_gradient_step(model, optimiser, loss, x[None], *task[1:], 2, 1, 0.1, True)
    assert found.shape == [3, 3] and (model.encoder.weight.numpy() != before).any()
