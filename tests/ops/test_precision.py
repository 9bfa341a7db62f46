"""The transformer's kernels in each precision, against float64."""

import numba
import numpy as np
import pytest
from scipy.special import erf, softmax

from few_shot import ops
from few_shot.kernels import threads, transformer
from few_shot.kernels.dense import FORMS, HADAMARD, band, take
from few_shot.kernels.functions import GELUS
from few_shot.kernels.simd import LANES
from few_shot.kernels.words import GROUP, HAS_VNNI

# Of the layer's change to the tokens. Rounding accounts for them, with fewer levels without VNNI.
ERRORS = {"float32": 2e-6, "int8": 0.02 if HAS_VNNI else 0.03}


@pytest.fixture(params=ERRORS)
def precision(request):
    if request.param not in FORMS:
        pytest.skip(f"This CPU has no instructions for {request.param}.")
    return request.param


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def random_layer(width):
    """The norms' scale, and each linear layer's weight and bias."""
    shapes = [(width, width)] * 4 + [(4 * width, width), (width, 4 * width)]
    linears = [
        (random(*shape, seed=seed) / shape[1] ** 0.5, random(shape[0], seed=seed) / 4)
        for seed, shape in enumerate(shapes)
    ]
    return np.ones(width, np.float32), linears


def on_kernels(x, scale, linears, precision, wanted=None):
    norm, ones = (scale, 0 * scale), np.ones_like(scale)
    dense = [FORMS[precision](*each) for each in linears]
    layer = transformer.Layer(norm, *dense[:4], ones, norm, *dense[4:], ones, GELUS["gelu"])
    return transformer.transform(x, [layer], x.shape[2] // 64, 1e-6, wanted or x.shape[1]).copy()


def exactly(x, scale, linears):
    def linear(index, y):
        return y @ linears[index][0].T + linears[index][1]

    def norm(y):
        return (y - y.mean(2, keepdims=True)) / np.sqrt(y.var(2, keepdims=True) + 1e-6) * scale

    x = x.astype(float)
    q, k, v = (linear(i, norm(x)).reshape(*x.shape[:2], -1, 64).swapaxes(1, 2) for i in range(3))
    x = x + linear(3, (softmax(q @ k.swapaxes(2, 3) / 8, 3) @ v).swapaxes(1, 2).reshape(x.shape))
    hidden = linear(4, norm(x))
    return x + linear(5, hidden * (1 + erf(hidden / 2**0.5)) / 2)


def error(x, layer, precision):
    wanted = exactly(x, *layer)
    return np.linalg.norm(on_kernels(x, *layer, precision) - wanted) / np.linalg.norm(wanted - x)


@pytest.mark.parametrize("shape", [(3, 37, 128), (11, 5, 192), (1, 1, 64), (2, 290, 64)])
def test_a_layer_is_as_exact_as_its_numbers(precision, shape):
    assert error(random(*shape), random_layer(shape[2]), precision) < ERRORS[precision]


def test_an_outlying_channel_does_not_drown_the_others(precision):
    scale, linears = random_layer(128)
    scale[7] = 30
    for index in 0, 1, 2, 4:
        linears[index][0][:, 7] /= 30
    assert error(random(2, 20, 128), (scale, linears), precision) < 2 * ERRORS[precision]


def test_an_image_gets_the_same_bits_in_any_batch_on_any_threads(precision, monkeypatch):
    monkeypatch.setattr(threads, "_VALUES_WORTH_A_THREAD", 1)
    monkeypatch.setattr(threads, "_requested", 1)
    x, layer = random(5, 37, 64), random_layer(64)
    x[2, 3] = np.nan
    alone = np.concatenate([on_kernels(image[None], *layer, precision) for image in x])
    assert np.isnan(alone).all((1, 2)).tolist() == [False, False, True, False, False]
    ops.set_threads(3)
    np.testing.assert_array_equal(on_kernels(x, *layer, precision), alone)
    np.testing.assert_array_equal(on_kernels(x, *layer, precision, wanted=2), alone[:, :2])


def test_zeros_stay_finite(precision):
    scale, linears = random_layer(64)
    zeros = [(0 * weight, 0 * bias) for weight, bias in linears]
    assert not on_kernels(0 * random(1, 3, 64), scale, zeros, precision).any()


@pytest.mark.parametrize("width", [64, 200])
def test_no_sum_overflows_on_inputs_that_follow_the_weights(precision, width):
    """After the rotation, each weight and each input is as large as any, and of the same sign."""
    signs = np.sign(random(8, -(-width // 64) * 64))
    signs[0], signs[1], signs[2, 2:] = 1, -1, 0
    weight = np.ascontiguousarray((signs.reshape(-1, 64) @ HADAMARD).reshape(8, -1)[:, :width])
    x, y = np.zeros((2, 256, LANES), np.float32)
    x[:width, :8] = weight.T
    _linear(FORMS[precision](weight, np.zeros(8, np.float32)), x, width, x.copy(), y)
    wanted = weight @ weight.T
    assert abs(y[:8, :8] - wanted).max() < 0.02 * wanted.max()


@numba.njit
def _linear(weights, x, width, inputs, y):
    for first in range(0, width, GROUP):
        take(weights, (x, first * LANES), min(GROUP, width - first), (inputs, 0), first)
    band(weights, (inputs, 0), 0, (y, 0))


def test_even_attention_over_many_equal_values_does_not_overflow(precision):
    scale, linears = random_layer(64)
    linears[:3] = [(0 * weight, 1 + 0 * bias) for weight, bias in linears[:3]]
    assert error(random(1, 1500, 64), (scale, linears), precision) < ERRORS[precision]
