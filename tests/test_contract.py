"""Every built-in method keeps the contract. FEW_SHOT_GPU=1 adds the GPU to the two CPU paths."""

import os

import numpy as np
import paddle
import pytest

from few_shot import register_method
from few_shot.checkpoints import Card, load_model
from few_shot.core.backbone import Backbone
from few_shot.core.episode import Episode, FeatureEpisode
from few_shot.core.features import extract
from few_shot.core.registry import METHODS
from few_shot.core.runtime import Runtime
from few_shot.datasets import ImageSettings, draw_glyph, prepare_image
from few_shot.methods import BackboneOptions
from few_shot.methods.proto import ProtoNet, ProtoOptions
from few_shot.ops import fused
from few_shot.testing import answers, are_alike, check_contract, episode_of, settled_model
from few_shot.utils import evaluating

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
GPU = pytest.param(
    "gpu",
    marks=pytest.mark.skipif(
        os.environ.get("FEW_SHOT_GPU") != "1", reason="set FEW_SHOT_GPU=1 on a machine with a GPU"
    ),
)
IMAGES = ImageSettings(size=32)  # The least that gives FEDSNet a map of 2×2.
NARROW = BackboneOptions(width=32)  # The least that the kernels take.


@pytest.mark.parametrize("path", ["kernels", "stock", GPU])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_method_keeps_the_contract(variant, path):
    method, options = VARIANTS[variant]
    with RUNTIMES[path].applied():
        check_contract(method, NARROW, **options)


@pytest.mark.parametrize("path", ["kernels", GPU])
@pytest.mark.parametrize(
    "variant", [x for x in VARIANTS if METHODS[VARIANTS[x][0]].build.trainable]
)
def test_the_paths_agree(variant, path, monkeypatch):
    method, options = VARIANTS[variant]
    card = Card(method, METHODS.options_for(method, options), NARROW, IMAGES)
    calls, original = [], fused.conv_blocks
    monkeypatch.setattr(fused, "conv_blocks", lambda *a: calls.append(1) or original(*a))
    with RUNTIMES[path].applied():
        found = answers(settled_model(card).learner, episode_of(IMAGES, 0))
    assert bool(calls) == (path == "kernels")
    calls.clear()
    with RUNTIMES["stock"].applied():
        assert are_alike(found, answers(settled_model(card).learner, episode_of(IMAGES, 0)))
    assert not calls


class Peeking(ProtoNet):
    def score(self, state, features):
        return super().score(state, features - features.mean(-2, keepdim=True))


class Remembering(ProtoNet):
    def summarise(self, features, labels):
        self.kept = super().summarise(features, labels)
        return {}

    def score(self, state, features):
        return super().score(self.kept, features)


class Mixing(ProtoNet):
    def summarise(self, features, labels):
        return super().summarise(features - features.mean(), labels)


class Favouring(ProtoNet):
    def score(self, state, features):
        return super().score(state, features) + paddle.arange(3.0)


class Idle(ProtoNet):
    def __init__(self, encoder, options):
        super().__init__(encoder, options)
        self.spare = paddle.nn.Linear(2, 2)


class Unrefined(ProtoNet):
    def refine(self, state, features):
        return state


class Drawing(ProtoNet):
    def __init__(self, encoder, options):
        super().__init__(encoder, options)
        self.factor = 1 + int.from_bytes(os.urandom(3), "big") / 2**24

    def score(self, state, features):
        return super().score(state, features) * self.factor


@pytest.mark.parametrize(
    ("learner", "rule"),
    [
        (Peeking, "its own query alone"),
        (Remembering, "Keep nothing on the layer"),
        (Mixing, "must not mix"),
        (Favouring, "order of the classes"),
        (Idle, "must reach spare.weight"),
        (Unrefined, "must give others"),
        (Drawing, "must hold all"),
    ],
)
def test_a_broken_rule_is_named(learner, rule):
    register_method("broken", options=ProtoOptions)(learner)
    with pytest.raises(AssertionError, match=rule):
        check_contract(learner, BackboneOptions(width=8))


EQUAL, UNEQUAL = [1, 1, 1, 1, 1], [1, 15, 1, 1, 1]


def rare_accuracy(learner, tasks, shots):
    """In points, of the classes with one example. `tasks` is [T, 5, 20, ...], five to be asked."""
    support = np.concatenate([tasks[:, way, :n] for way, n in enumerate(shots)], 1)
    labels = np.eye(5, dtype="float32").repeat(shots, 0)[None].repeat(len(tasks), 0)
    query, truth = tasks[:, :, 15:].reshape(len(tasks), 25, *tasks.shape[3:]), np.arange(25) // 5
    kind = FeatureEpisode if learner.takes_features else Episode
    episode = kind(*map(paddle.to_tensor, (support, labels, query, truth[None])))
    with evaluating(learner):
        right = learner(episode).numpy().argmax(-1) == truth
    return 100 * right[:, truth != 1].mean()


@pytest.mark.parametrize("method", METHODS)
def test_unequal_shots_cost_a_head_under_six_points(method):
    """On features that are as noisy as those of photos."""
    encoder, random = Backbone(), np.random.default_rng(0)
    encoder.num_features, encoder.map_shape = 48, (48, 1, 1)
    options = METHODS.options_for(method, {"frequency": False} if method == "fedsnet" else {})
    paddle.seed(0)
    learner = METHODS[method].make(encoder, options=options)

    def draw(count):
        size = learner.feature_shape[0]
        x = random.normal(0, 0.65, (count, 5, 1, size)) + random.normal(size=(count, 5, 20, size))
        return x.astype("float32").reshape(count, 5, 20, *learner.feature_shape)

    if method == "relation":  # It compares nothing until it is trained.
        optimiser = paddle.optimizer.Adam(5e-3, parameters=learner.parameters())
        for tasks in draw(150 * 4).reshape(150, 4, 5, 20, 48, 1, 1):
            items = tasks[:, :, :2].swapaxes(1, 2).reshape(4, 10, 48, 1, 1)
            learner.loss(FeatureEpisode.from_tasks(items, 1, 5, 1))[0].backward()
            optimiser.step()
            optimiser.clear_grad()
    tasks = draw(40)
    before, after = (rare_accuracy(learner, tasks, shots) for shots in (EQUAL, UNEQUAL))
    assert before > 30 and after > before - 6, (before, after)


@pytest.mark.parametrize(
    ("model", "options"),
    [("maml-omniglot", {}), ("maml-omniglot", {"inductive": True}), ("matching-fce-omniglot", {})],
    ids=str,
)
def test_unequal_shots_cost_a_trained_model_under_six_points(model, options, drawn_tasks):
    learner = load_model(model, **options).learner
    tasks = extract(learner, drawn_tasks.reshape(-1, 1, 28, 28))
    tasks = tasks.reshape(*drawn_tasks.shape[:3], *tasks.shape[1:])
    before, after = (rare_accuracy(learner, tasks, shots) for shots in (EQUAL, UNEQUAL))
    assert before > 80 and after > before - 6, (before, after)


def test_unequal_shots_cost_maml_under_six_points_where_it_learns_examples_by_heart():
    """Many features and a large rate, as on photos: one step fits a lone example."""
    encoder, random = Backbone(), np.random.default_rng(0)
    encoder.num_features, encoder.frozen = 400, True
    options = METHODS.options_for("maml", {"zero_head": True, "inner_lr": 0.4})
    learner = METHODS["maml"].make(encoder, options=options)
    x = random.normal(0, 0.3, (40, 5, 1, 400)) + random.normal(size=(40, 5, 20, 400))
    tasks = x.clip(0).astype("float32")
    before, after = (rare_accuracy(learner, tasks, shots) for shots in (EQUAL, UNEQUAL))
    assert before > 30 and after > before - 6, (before, after)


@pytest.fixture(scope="module")
def drawn_tasks():
    drawn = [draw_glyph(600 + n // 20, n % 20) for n in range(500)]
    return np.reshape([prepare_image(x, ImageSettings()) for x in drawn], (5, 5, 20, 1, 28, 28))
