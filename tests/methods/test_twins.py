import numpy as np
import paddle
import pytest

from few_shot.checkpoints import Card
from few_shot.core.registry import METHODS
from few_shot.datasets import ImageSettings
from few_shot.methods import BackboneOptions
from few_shot.parity.samples import seeded_model, seeded_sample

torch = pytest.importorskip("torch", reason="torch is missing: install the parity extra")

from few_shot.parity.learners import as_episode, as_tasks, check_model, loaded_twin  # noqa: E402


def model_of(method, size=32, **options):
    images, backbone = ImageSettings(size=size), BackboneOptions(width=8)
    return seeded_model(Card(method, METHODS[method].options(**options), backbone, images))


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("baseline", {"temperature": 0.2, "train_classes": 7}),
        ("proto", {"mirror": True, "blend": 0.7, "views": 4}),
        ("matching", {"mirror": True, "blend": 1.5}),
        ("mahalanobis", {"temperature": 3.0}),
        ("ridge", {"ridge": 0.5, "temperature": 2.0}),
        ("fedsnet", {"size": 48}),
        ("fedsnet", {"frequency": False, "learn_scale": True, "temperature": 0.2, "noise": 0.3}),
        ("fedsnet", {"subspaces": False}),
        ("relation", {}),
        ("feat", {"temperature": 8.0, "learn_scale": True, "balance": 0.5}),
        ("r2d2", {"ridge": 5.0}),
        ("frn", {}),
    ],
    ids=str,
)
def test_a_method_matches_its_twin(method, options):
    report = check_model(model_of(method, **options))
    assert report, str(report)


def test_pretraining_matches_the_twin():
    model = model_of("baseline", train_classes=7)
    twin = loaded_twin(model.card, model.learner.weights())
    sample, classes = seeded_sample(model.card.images, (2, 1, 1), 0), [[6, 0, 3], [2, 3, 5]]
    episode = as_episode(sample, "float32")._replace(classes=paddle.to_tensor(classes))
    ours = model.learner.loss(episode)[0]
    theirs = twin.pretraining_loss(as_tasks(sample), torch.tensor(classes))
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    ours.backward()
    theirs.backward()
    expected = dict(twin.network.named_parameters())
    for name, weight in model.learner.named_parameters():
        np.testing.assert_allclose(weight.grad.numpy(), expected[name].grad, rtol=1e-2, atol=1e-4)
