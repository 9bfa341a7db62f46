"""Places where Paddle's own layers differ from what the methods need."""

import numpy as np
import paddle
import pytest

from few_shot import ops
from few_shot.backbones.conv4 import Conv4, ConvBlock
from few_shot.ops import stock
from few_shot.ops.losses import cross_entropy


def test_a_confident_mistake_keeps_its_loss_and_gradient():
    logits = paddle.to_tensor([[0.0, 500.0]], stop_gradient=False)
    loss = cross_entropy(logits, paddle.to_tensor([0]))
    loss.backward()
    assert loss.item() == 500
    assert logits.grad.tolist() == [[-1, 1]]


def test_a_tie_in_pooling_goes_to_the_first_element():
    x = paddle.to_tensor(np.ones((1, 1, 2, 3)), stop_gradient=False)
    stock.max_pool(x, stock.HALVING).sum().backward()
    assert x.grad.tolist() == [[[[1, 0, 0], [0, 0, 0]]]]


@pytest.mark.parametrize("kernels", ["auto", "stock"])
def test_the_running_variance_is_unbiased_and_moves_a_tenth(kernels):
    paddle.seed(0)
    block, images = ConvBlock(1, 32), 5 * paddle.randn([2, 1, 2, 2])
    outputs = block[0](images).numpy()
    with ops.use_kernels(kernels):
        block(images)
    expected = 0.9 + 0.1 * outputs.var((0, 2, 3), ddof=1)
    np.testing.assert_allclose(block[1].running_var.numpy(), expected, 1e-5)
    np.testing.assert_allclose(block[1].running_mean, 0.1 * outputs.mean((0, 2, 3)), atol=1e-6)


def test_weights_start_as_small_as_pytorchs_and_statistics_are_no_parameters():
    paddle.seed(0)
    network = Conv4()
    assert network[1][0].weight.std().item() == pytest.approx(0.024, abs=5e-4)
    assert len(network.parameters()) == 16
