"""Tensors from arrays, by way of a constructor that Paddle keeps private."""

import sys

import numpy as np
import paddle
import pytest

from few_shot.ops.tensors import as_tensor, share, to_tensor

GRID = np.arange(12).reshape(3, 4)


@pytest.mark.parametrize(
    "array", [GRID, GRID.T, GRID[::-1, ::2], GRID > 5, GRID / 7, np.array(2.5), [1.0, 2.0]]
)
def test_a_copy_is_what_paddle_would_make(array):
    found, wanted = to_tensor(array), paddle.to_tensor(array)
    assert (found.dtype, found.stop_gradient) == (wanted.dtype, True)
    assert found.tolist() == np.asarray(array).tolist()


def test_only_a_shared_tensor_follows_its_array():
    array = np.zeros(3, np.float32)
    tensors = to_tensor(array), share(array), as_tensor(array)
    array += 1
    assert [tensor.sum().item() for tensor in tensors] == [0, 3, 3]


@pytest.mark.parametrize("make", [to_tensor, share, as_tensor])
def test_nothing_outlives_a_tensor(make):
    make(GRID)
    before = sys.getallocatedblocks()
    for _ in range(2000):
        make(GRID)
    assert sys.getallocatedblocks() - before < 200
