"""What training, evaluation, prediction and export expect of every method.

A method in METHODS is tested here unasked. FEW_SHOT_GPU=1 adds the GPU to the two CPU paths.
"""

import os
from contextlib import contextmanager
from functools import cache

import numpy as np
import paddle
import pytest

from few_shot.checkpoints import Card, load_model, new_model, save_model
from few_shot.core import Episode
from few_shot.core.runtime import Runtime
from few_shot.datasets import ImageSettings, draw_glyph, prepare_image
from few_shot.methods import METHODS, BackboneOptions, for_training
from few_shot.models.layers import BatchNormWeights
from few_shot.ops import fused

VARIANTS = {
    **{method: (method, {}) for method in METHODS},
    "proto views": ("proto", {"distance": "cosine", "learn_scale": True, "views": 4}),
    "matching fce": ("matching", {"distance": "l2", "temperature": 20.0, "fce": True}),
    "maml": ("maml", {"inner_lr": 0.01}),
    "maml inductive": (
        "maml",
        {"inner_lr": 0.01, "inductive": True, "order": 2, "learn_inner_lr": True},
    ),
    "fedsnet frequency only": ("fedsnet", {"subspaces": False}),
    "fedsnet subspaces only": ("fedsnet", {"frequency": False}),
}
RUNTIMES = {
    "kernels": Runtime("cpu", "auto"),
    "stock": Runtime("cpu", "stock"),
    "gpu": Runtime("gpu"),
}
NEEDS_GPU = pytest.mark.skipif(
    os.environ.get("FEW_SHOT_GPU") != "1", reason="set FEW_SHOT_GPU=1 on a machine with a GPU"
)
IMAGES = ImageSettings(size=32)  # The least that gives FEDSNet a map of 2×2.
WIDTH = 32  # The least that the kernels take.
SUPPORT, QUERIES = np.array([0, 1, 2, 0, 2, 2]), np.array([2, 0, 1, 1])

pytestmark = pytest.mark.parametrize("variant", VARIANTS)


@cache
def drawings(task):
    classes = enumerate([*SUPPORT, *QUERIES])
    return np.stack([prepare_image(draw_glyph(3 * task + c, hand), IMAGES) for hand, c in classes])


def episode_of(*tasks):
    support, query = np.split(np.stack([drawings(task) for task in tasks]), [len(SUPPORT)], axis=1)
    one_hot = np.eye(3, dtype="float32")[[SUPPORT] * len(tasks)]
    parts = support, one_hot, query, np.array([QUERIES] * len(tasks), "int64")
    return Episode(*map(paddle.to_tensor, parts))


def card_of(variant):
    method, values = VARIANTS[variant]
    options = for_training(METHODS[method].options(**values), classes=6)
    return Card(method, options, BackboneOptions(width=WIDTH), IMAGES)


@cache
def weights_of(variant):
    """Untrained, but with real statistics: without them, all images get the same features."""
    with RUNTIMES["kernels"].applied(), paddle.no_grad():
        learner = new_model(card_of(variant)).learner
        for layer in learner.sublayers():
            if isinstance(layer, BatchNormWeights):
                layer.momentum = 1.0
        learner(episode_of(2))
    return learner.weights()


@contextmanager
def model_on(path, variant):
    with RUNTIMES[path].applied():
        model = new_model(card_of(variant))
        model.learner.load_weights(weights_of(variant))
        model.learner.eval()
        yield model


@pytest.fixture(params=["kernels", "stock", pytest.param("gpu", marks=NEEDS_GPU)])
def learner(request, variant):
    with model_on(request.param, variant) as model:
        yield model.learner


@paddle.no_grad()
def answers(learner, task=0, support=slice(None), classes=slice(None)):
    images, labels, query, *_ = episode_of(task)
    picked = images.numpy()[0, support], labels.numpy()[0, support][:, classes]
    state = learner.adapt(*(paddle.to_tensor(part.copy()) for part in picked))
    return learner.classify(state, query[0]).numpy()


def assert_same(actual, expected):
    """To a thousandth of the range of the logits, which must have one."""
    assert np.ptp(expected) > 0.01
    assert actual.shape == expected.shape
    assert abs(actual - expected).max() < 1e-3 * np.ptp(expected)


@paddle.no_grad()
def test_an_answer_depends_on_the_state_and_its_own_query_alone(learner):
    weights, (support, labels, query, *_) = learner.weights(), episode_of(0, 1)
    state = learner.adapt(support[0], labels[0])
    assert all(isinstance(value, paddle.Tensor) for value in state.values())
    together = learner.classify(state, query[0]).numpy()
    assert together.shape == (4, 3)

    learner.adapt(support[1], labels[1])
    alone = [learner.classify(state, image[None]).numpy() for image in query[0].unbind()]
    assert_same(np.concatenate(alone), together)
    np.testing.assert_equal(learner.weights(), weights)


@paddle.no_grad()
def test_an_episode_gives_those_answers_unless_it_is_transductive(learner):
    logits = learner(episode_of(0, 1)).numpy()
    inductive = np.stack([answers(learner, task) for task in (0, 1)])
    if learner.transductive:
        assert abs(logits - inductive).max() > 0.01
        assert_same(logits[1:], learner(episode_of(1)).numpy())
    else:
        assert_same(logits, inductive)


def test_training_reaches_every_weight_and_lowers_the_loss(learner):
    learner.train()
    episode = episode_of(0)
    if learner.pretrains:
        episode = episode._replace(classes=paddle.to_tensor([[4, 0, 3]]))
    weights = {name: each for name, each in learner.named_parameters() if not each.stop_gradient}
    optimiser = paddle.optimizer.Adam(1e-4, parameters=list(weights.values()))
    before, logits = learner.loss(episode)
    assert logits.shape == [1, 4, 3]
    before.backward()
    for name, weight in weights.items():
        assert np.isfinite(weight.grad.numpy()).all(), name
        assert weight.grad.numpy().any() or name.endswith("0.bias"), name  # BatchNorm undoes it.
    optimiser.step()
    assert learner.loss(episode)[0].item() < before.item()


def test_blank_and_repeated_images_give_finite_answers(learner):
    episode = episode_of(0)
    blank = {name: paddle.ones_like(getattr(episode, name)) for name in ("support", "query")}
    with paddle.no_grad():
        assert np.isfinite(learner(episode._replace(**blank)).numpy()).all()


@pytest.mark.parametrize("path", ["kernels", pytest.param("gpu", marks=NEEDS_GPU)])
def test_the_paths_agree(variant, path, monkeypatch):
    calls, original = [], fused.conv_blocks
    monkeypatch.setattr(fused, "conv_blocks", lambda *a: calls.append(1) or original(*a))
    with model_on(path, variant) as model:
        calls.clear()
        found = answers(model.learner)
    assert bool(calls) == (path == "kernels")
    with model_on("stock", variant) as model:
        calls.clear()
        assert_same(found, answers(model.learner))
    assert not calls


def test_order_does_not_matter_unless_the_method_reads_it(variant):
    with model_on("kernels", variant) as (learner, card):
        expected, backwards = answers(learner), slice(None, None, -1)
        if not getattr(card.options, "fce", False):  # Its LSTM runs along the examples.
            assert_same(answers(learner, support=backwards), expected)
        if card.method != "maml":  # Each output of its head starts from weights of its own.
            assert_same(answers(learner, classes=backwards), expected[:, backwards])


def test_a_model_file_holds_all_of_it(variant, tmp_path):
    with model_on("kernels", variant) as model:
        save_model(model, tmp_path / "model.safetensors")
        loaded = load_model(tmp_path / "model.safetensors")
        assert loaded.card == model.card
        np.testing.assert_array_equal(answers(loaded.learner), answers(model.learner))
