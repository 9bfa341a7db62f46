"""Any Paddle layer as a backbone."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.vision import models

from few_shot import FewShotError, register_backbone
from few_shot.checkpoints import Card, load_model, new_model
from few_shot.core import Episode
from few_shot.datasets import ImageSettings, draw_glyph
from few_shot.export import export_model
from few_shot.maml import MAML
from few_shot.methods import MAMLOptions
from few_shot.predict import Classifier
from few_shot.testing import check_contract
from few_shot.train import train
from tests.methods import TRAINED
from tests.train.tiny import TINY, bits

RUN = {name: value for name, value in TINY.items() if name != "width"} | {"backbone": "plain"}
GENTLE = {"maml": {"inner_lr": 0.01, "inner_val_steps": 1}}


def small(channels, size):
    return nn.Sequential(
        nn.Conv2D(channels, 6, 3, stride=2),
        nn.BatchNorm2D(6, epsilon=1e-3),
        nn.Tanh(),
        nn.MaxPool2D(3, 2, 1),
        nn.Conv2D(6, 8, 3),
        nn.Dropout(0.1),
    )


def mobilenet(channels, size):
    return models.mobilenet_v3_small(scale=0.25, num_classes=0)


@pytest.mark.parametrize("method", [*TRAINED, "tim"])
def test_it_works_with_every_method(method):
    register_backbone("plain")(small)
    check_contract(method, "plain", **GENTLE.get(method, {}))


@pytest.mark.parametrize("method", ["proto", "maml"])
def test_a_network_of_paddle_vision_trains(method, tmp_path):
    calls = []

    @register_backbone("plain")
    def watched(channels, size):
        network = mobilenet(channels, size)
        network.register_forward_pre_hook(lambda _, x: calls.append(x[0].stop_gradient))
        return network

    one = {"epochs": 1, "meta_batch_size": 1, "val_episodes": 1, "test_episodes": 2}
    train(out=tmp_path, **RUN | one | {"method": method} | GENTLE.get(method, {}))
    assert (False in calls) == (method == "maml")  # Its inner steps tie the images to a weight.
    learner, card = load_model(tmp_path)
    before = new_model(card).learner.weights()
    first, mean = (f"encoder.network.conv.{name}" for name in ("0.weight", "1._mean"))
    assert all((learner.weights()[name] != before[name]).any() for name in (first, mean))


def test_maml_adapts_the_layer_and_leaves_it_as_it_was():
    register_backbone("plain")(small)
    learner = new_model(Card("maml", MAMLOptions(k=2), "plain")).learner
    learner.eval()
    before, images = learner.weights(), paddle.randn([2, 1, 28, 28])
    state = learner.adapt(images, paddle.eye(2))
    assert abs(state["weight0"].numpy() - before["encoder.network.0.weight"]).max() > 1e-3
    np.testing.assert_equal(learner.weights(), before)
    with pytest.raises(FewShotError, match="register_backbone"):
        MAML(small(1, 28), MAMLOptions())


@pytest.mark.parametrize("order", [1, 2])
def test_only_the_second_order_has_the_slope_of_the_loss(order):
    @register_backbone("plain")
    def smooth(channels, size):
        hidden = nn.Flatten(), nn.Linear(32, 5), nn.BatchNorm1D(5), nn.Tanh()
        return nn.Sequential(*list(small(channels, size))[:5], *hidden)

    card = Card("maml", MAMLOptions(3, order, 0.1), "plain", ImageSettings(size=16))
    learner, rng = new_model(card, dtype="float64").learner, np.random.default_rng(0)
    episode = Episode.from_batch(rng.normal(size=(2, 9, 1, 16, 16)), 2, 3, 1)
    learner.loss(episode)[0].backward()
    kernel = learner.encoder.parameters()[0]
    start, way, losses = kernel.numpy(), rng.normal(size=kernel.shape), []
    for step in 1e-6, -1e-6:
        kernel.set_value(start + step * way)
        losses.append(learner.loss(episode)[0].item())
    slope = pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-5)
    assert ((kernel.grad.numpy() * way).sum() == slope) == (order == 2)


def test_where_paddle_has_no_second_derivative_the_operation_is_named(tmp_path):
    register_backbone("plain")(lambda *shape: nn.Sequential(small(*shape), nn.Hardswish()))
    with pytest.raises(FewShotError, match=r"backbone's hardswish\. Use --order 1"):
        train(out=tmp_path / "run", **RUN | {"method": "maml", "order": 2})
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("changes", [{}, {"method": "maml", "meta_batch_size": 2, "shards": 2}])
def test_it_resumes_to_the_same_bits(changes, tmp_path):
    register_backbone("plain")(small)
    train(out=tmp_path / "whole", **RUN | changes)
    train(out=tmp_path / "parts", **RUN | changes | {"epochs": 1})
    train(out=tmp_path / "parts", resume=True, epochs=3, report=False)
    assert bits(tmp_path / "parts") == bits(tmp_path / "whole")


def test_frozen_it_keeps_its_weights_and_statistics(tmp_path):
    register_backbone("plain")(small)
    train(out=tmp_path, **RUN | {"freeze": True, "learn_scale": True, "distortion": 1.0})
    learner, card = load_model(tmp_path)
    before = new_model(card).learner.weights()
    assert [n for n, x in learner.weights().items() if (x != before[n]).any()] == ["log_scale"]


def test_mamls_classifier_exports(tmp_path):
    register_backbone("plain")(small)
    examples = [draw_glyph(character, hand) for character in (1, 2) for hand in (0, 1)]
    model = new_model(Card("maml", MAMLOptions(inner_lr=0.1), "plain"))
    classifier = Classifier(model).fit(examples, [1, 1, 2, 2])
    assert export_model(classifier, tmp_path / "graph", format="paddle")["max_difference"] < 1e-4


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: nn.Conv2D(5, 4, 3), r"fails on images \[1, 28, 28\]"),
        (lambda: nn.Flatten(2), r"this one gives \[2, 1, 784\]"),
        (lambda: "resnet", "must return a Layer"),
    ],
)
def test_what_is_no_backbone_is_refused(layer, message):
    register_backbone("plain")(lambda channels, size: layer())
    with pytest.raises(FewShotError, match=message):
        new_model(Card("proto", None, "plain"))
