"""The float32 kernels against stock operations in float64, on seeded random cases."""

import numpy as np
import paddle
import pytest

from few_shot import ops
from few_shot.ops import fused, stock
from tests.ops import blocks
from tests.ops.blocks import assert_close

CASES = {
    "one image": ((1, 1, 12, 12), [32, 32]),
    "odd sizes": ((3, 1, 13, 19), [32, 64]),
    "colour": ((2, 3, 11, 9), [64, 32]),
    "down to one pixel": ((7, 1, 8, 8), [32, 32, 32]),
    "tasks": ((3, 2, 1, 10, 14), [32, 32]),
    "colour tasks": ((2, 3, 3, 9, 9), [32, 32]),
}


def random_case(seed):
    rng = np.random.default_rng(seed)
    tasks = [(), (1,), (3,)][seed % 3]
    shape = (*tasks, rng.integers(2, 6), rng.integers(1, 5), *rng.integers(8, 24, 2))
    return shape, [32, 32]


CASES |= {f"seed {seed}": random_case(seed) for seed in range(6)}


@pytest.fixture(params=["noise", "ties"])
def draw(request):
    if request.param == "ties":
        return blocks.drawings
    return lambda rng, shape: rng.normal(size=shape).astype(np.float32)


@pytest.fixture(params=CASES)
def case(request, draw):
    shape, widths = CASES[request.param]
    # Not every seed serves: a near-tie within float32's rounding sends a gradient elsewhere.
    rng = np.random.default_rng(4)
    return draw(rng, shape), blocks.random_weights(rng, shape[-3], widths, shape[:-4])


@pytest.fixture(params=["batch", "first images", "given"])
def statistics(request, case):
    images, weights = case
    if request.param == "given":
        rng = np.random.default_rng(2)
        shapes = [bias.shape for bias in weights[1::4]]
        return [(rng.normal(0, 0.3, shape), rng.uniform(0.5, 2, shape)) for shape in shapes]
    return None if request.param == "batch" else max(images.shape[-4] - 1, 1)


@pytest.mark.parametrize("recording", [True, False])
def test_maps_and_moments(case, statistics, recording):
    results = []
    for kernels, dtype in blocks.PATHS.values():
        with ops.use_kernels(kernels), paddle.set_grad_enabled(recording):
            maps, moments = blocks.run_blocks(case[0], blocks.leaves(case[1], dtype), statistics)
        results.append([maps.numpy(), *(vector.numpy() for pair in moments for vector in pair)])
    assert_close(*results, 1e-4)


def test_gradients(case, statistics):
    assert_close(*(blocks.gradient(path, *case, statistics) for path in blocks.PATHS), 1e-3)


@pytest.mark.parametrize("counted", [None, 1])
def test_second_derivatives(case, counted):
    rng = np.random.default_rng(3)
    direction = [rng.normal(size=weight.shape) for weight in case[1]]
    results = (blocks.curvature(path, *case, direction, counted) for path in blocks.PATHS)
    assert_close(*results, 1e-3)


@pytest.mark.parametrize(
    ("kernels", "dtype", "width", "unused"),
    [
        ("auto", "float32", 32, stock),
        ("stock", "float32", 32, fused),
        ("auto", "float64", 32, fused),
        ("auto", "float32", 20, fused),
    ],
)
def test_the_choice_of_path(monkeypatch, kernels, dtype, width, unused):
    monkeypatch.delattr(unused, "conv_blocks")
    rng = np.random.default_rng(0)
    weights = blocks.leaves(blocks.random_weights(rng, 1, [width]), dtype)
    with ops.use_kernels(kernels):
        maps, _ = blocks.run_blocks(blocks.drawings(rng, (2, 1, 6, 6)), weights)
    assert maps.shape == [2, width, 3, 3]


def test_images_that_want_a_gradient_get_it():
    rng = np.random.default_rng(0)
    weights = blocks.leaves(blocks.random_weights(rng, 1, [32]), "float32")
    images = paddle.to_tensor(rng.normal(size=(2, 1, 6, 6)), "float32", stop_gradient=False)
    ops.conv_blocks(images, [blocks.Block(*weights)])[0].sum().backward()
    assert np.abs(images.grad.numpy()).max() > 0


@pytest.mark.parametrize("index", [0, 4, 6])
def test_a_weight_that_is_not_finite_shows_in_the_output(index):
    rng = np.random.default_rng(0)
    arrays = blocks.random_weights(rng, 1, [32, 32])
    arrays[index].flat[0] = np.nan
    maps, _ = blocks.run_blocks(
        blocks.drawings(rng, (2, 1, 8, 8)), blocks.leaves(arrays, "float32")
    )
    assert np.isnan(maps.numpy()).any()
