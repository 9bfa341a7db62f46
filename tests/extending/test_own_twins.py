"""A plug-in's pretrained weights, and its twin in PyTorch."""

import numpy as np
import paddle
import pytest

import few_shot
from few_shot import FewShotError
from few_shot.checkpoints import Card, load_model, new_model
from few_shot.core.learner import MetricLearner, class_means
from few_shot.datasets import ImageSettings
from few_shot.train.plan import new_plan


def layers(nn, convolution, norm, activation="ReLU"):
    pool = nn.Flatten(), nn.Linear(6 * 49, 8)
    return nn.Sequential(convolution(1, 6, 4, 4), norm(6), getattr(nn, activation)(), *pool)


def register(activation="ReLU"):
    torch = pytest.importorskip("torch")

    @few_shot.register_backbone("mine")
    def mine(channels, size):
        return layers(paddle.nn, paddle.nn.Conv2D, paddle.nn.BatchNorm2D)

    @few_shot.register_twin(mine)
    def twin(channels, size):
        return layers(torch.nn, torch.nn.Conv2d, torch.nn.BatchNorm2d, activation)

    @few_shot.register_method("mixed")
    class Mixed(MetricLearner):
        def __init__(self, encoder):
            super().__init__(encoder)
            self.mixing = paddle.nn.Linear(encoder.num_features, encoder.num_features)

        def summarise(self, features, labels):
            return {"means": class_means(self.mixing(features), labels)}

        def score(self, state, features):
            return paddle.matmul(features, state["means"], transpose_y=True)

    @few_shot.register_twin(Mixed)
    class MixedTwin(torch.nn.Module):
        def __init__(self, features):
            super().__init__()
            self.mixing = torch.nn.Linear(features, features)

        def forward(self, support, labels, query):
            return query @ self.mixing(support).T @ (labels / labels.sum(0))

    return twin, MixedTwin


@pytest.mark.parametrize(
    "parts", [("proto", "mine"), ("maml", "mine"), ("mixed", "mine"), ("mixed", "conv4")]
)
def test_registered_twins_are_checked(parts):
    register()
    from few_shot.parity import check_model

    report = check_model(new_model(Card(parts[0], None, parts[1])))
    assert report and "gradients" in {row.stage for row in report.rows}, str(report)


def test_a_twin_that_differs_is_a_mismatch():
    register("Tanh")
    from few_shot.parity import check_model

    assert check_model(new_model(Card("proto", None, "mine"))).first_mismatch.stage == "embeddings"


def test_compare_takes_a_learner_and_other_names():
    make, head = register()
    import torch

    from few_shot.parity import compare

    class Whole(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = make(1, 28), head(8)

        def forward(self, support, labels, query):
            features = self.body(torch.cat([support, query]))
            return self.head(features[: len(support)], labels, features[len(support) :])

    model, images = new_model(Card("mixed", None, "mine")), np.random.default_rng(0).random
    inputs = images((3, 1, 28, 28)), np.eye(3), images((2, 1, 28, 28))
    with pytest.raises(FewShotError, match="map them by `names`"):
        compare(model.learner, Whole(), *inputs)
    names = {"encoder.network": "body", "mixing": "head.mixing"}
    report = compare(model.learner, Whole(), *inputs, names=names)
    assert {row.stage for row in report.rows if not row.passed} == {"running statistics"}
    assert {"layer body.4", "output", "gradients"} <= {row.stage for row in report.rows}


def test_compare_says_when_shapes_differ():
    torch = pytest.importorskip("torch")
    from few_shot.parity import compare

    report = compare(paddle.nn.Flatten(), torch.nn.Flatten(2), np.ones((2, 3, 4)))
    assert "Its shape is [2, 12] in Paddle and [2, 3, 4] in PyTorch." in str(report)


def test_a_plug_in_with_weights_is_a_model_and_trains_as_a_pretrained_one(tmp_path):
    theirs = paddle.vision.models.resnet18()
    paddle.save(theirs.state_dict(), str(file := tmp_path / "own.pdparams"))

    @few_shot.register_backbone("own", weights=file, images=ImageSettings.imagenet(64))
    def own(channels, size):
        return paddle.vision.models.resnet18(num_classes=0, with_pool=False)

    learner, card = load_model("own")
    np.testing.assert_equal(
        learner.weights()["encoder.network.conv1.weight"], theirs.conv1.weight.numpy()
    )
    assert card.images.size == 64
    plans = [new_plan({"backbone": name}, photos=True).training for name in ("own", "resnet18")]
    assert plans[0] == plans[1]
