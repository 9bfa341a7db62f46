"""The options of ProtoNet, MatchingNet and MAML, each against its definition."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from few_shot import FewShotError
from few_shot.checkpoints import Card, new_model
from few_shot.core import Episode
from few_shot.core.registry import METHODS
from few_shot.datasets import ImageSettings
from few_shot.matching import MatchingNet
from few_shot.methods import BackboneOptions, MAMLOptions, MatchingOptions, ProtoOptions
from few_shot.options import flag_name, names_in
from few_shot.proto import ProtoNet

DISTANCES = {
    "l2": lambda x, y: ((x - y) ** 2).sum(),
    "cosine": lambda x, y: 1 - x @ y / np.linalg.norm(x) / np.linalg.norm(y),
    "dot": lambda x, y: -x @ y,
}
LABELS = np.array([1, 0, 2, 1, 1, 2])


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def logits_of(learner, support, query):
    support, labels, query = map(paddle.to_tensor, (support, np.eye(3)[LABELS], query))
    return learner.classify(learner.adapt(support, labels), query)


def network(method, options):
    card = Card(method, options, BackboneOptions(width=4), ImageSettings(size=32))
    return new_model(card, dtype="float64").learner


@pytest.mark.parametrize("learn_scale", [False, True])
@pytest.mark.parametrize("distance", DISTANCES)
def test_protonet_measures_from_each_classs_mean(distance, learn_scale):
    learner = ProtoNet(paddle.nn.Identity(), ProtoOptions(distance, 0.5, learn_scale))
    support, query = random(6, 7), random(4, 7)
    means = [support[label == LABELS].mean(0) for label in range(3)]
    expected = [[-DISTANCES[distance](x, mean) / 0.5 for mean in means] for x in query]
    np.testing.assert_allclose(logits_of(learner, support, query).numpy(), expected, rtol=1e-6)
    assert len(learner.parameters()) == learn_scale


@pytest.mark.parametrize("views", [4, 8])
def test_views_average_the_logits_of_turned_episodes(views):
    plain, viewing = (network("proto", ProtoOptions(views=count)) for count in (1, views))
    support, query = random(6, 1, 32, 32), random(2, 1, 32, 32)
    np.testing.assert_array_equal(*(logits_of(each, support, query) for each in (plain, viewing)))

    plain.eval(), viewing.eval()
    sides = [(support, query), (support[..., ::-1], query[..., ::-1])][: views // 4]
    each_view = [
        logits_of(plain, *(np.rot90(images, turns, (2, 3)).copy() for images in side)).numpy()
        for side in sides
        for turns in range(4)
    ]
    found = logits_of(viewing, support, query).numpy()
    np.testing.assert_allclose(found, np.mean(each_view, axis=0), rtol=1e-9)


@pytest.mark.parametrize("distance", DISTANCES)
def test_matchingnet_takes_each_classs_mean_attention(distance):
    learner = MatchingNet(paddle.nn.Identity(), MatchingOptions(distance, temperature=3.0))
    support, query = random(6, 7), random(4, 7)
    attention = np.exp([[-DISTANCES[distance](x, y) / 3 for y in support] for x in query])
    shares = np.stack([attention[:, label == LABELS].mean(1) for label in range(3)], axis=1)
    found = F.softmax(logits_of(learner, support, query)).numpy()
    np.testing.assert_allclose(found, shares / shares.sum(1, keepdims=True), rtol=1e-6)


def test_a_confident_mistake_of_matchingnet_keeps_its_gradient():
    learner = MatchingNet(paddle.nn.Identity(), MatchingOptions("l2"))
    query = paddle.to_tensor([[0.0]], stop_gradient=False)
    state = learner.adapt(paddle.to_tensor([[0.0], [50.0]]), paddle.eye(2))
    F.cross_entropy(learner.classify(state, query), paddle.to_tensor([1])).backward()
    assert query.grad.item() == pytest.approx(-100)


def test_each_unrolling_step_and_lstm_layer_takes_part():
    learner = network("matching", MatchingOptions("l2", fce=True, lstm_layers=2, unrolling_steps=1))
    images = random(6, 1, 32, 32), random(4, 1, 32, 32)
    once = logits_of(learner, *images)
    once.sum().backward()
    assert learner.g.lstm.weight_ih_l1_reverse.grad.numpy().any()
    longer = network("matching", replace(learner.options, unrolling_steps=3))
    longer.load_weights(learner.weights())
    assert abs(logits_of(longer, *images) - once).max() > 1e-3


def maml(**options):
    return network("maml", MAMLOptions(**{"k": 3, "inner_lr": 0.1, **options}))


@pytest.fixture
def episode():
    return Episode.from_batch(random(2, 9, 1, 32, 32), 1, 3, 2)


def test_learnt_rates_start_at_the_inner_rate_and_each_moves_one_tensor(episode):
    fixed, learnt = maml(), maml(learn_inner_lr=True)
    np.testing.assert_allclose(learnt(episode).numpy(), fixed(episode).numpy(), atol=1e-6)

    start = [weight.numpy() for weight in fixed.parameters()]
    learnt.inner_rates.set_value(np.eye(len(start))[4] * 0.1)
    state = learnt.adapt(episode.support[0], episode.support_labels[0])
    moved = [i for i, weight in enumerate(start) if (state[f"weight{i}"].numpy() != weight).any()]
    assert moved == [4]


def test_step_losses_average_the_loss_after_each_step_in_training_only(episode):
    losses = [maml(inner_train_steps=steps).loss(episode)[0].item() for steps in (1, 2)]
    learner = maml(inner_train_steps=2, inner_val_steps=2, step_losses=True)
    assert losses[0] != pytest.approx(losses[1])
    assert learner.loss(episode)[0].item() == pytest.approx(np.mean(losses))
    learner.eval()
    assert learner.loss(episode)[0].item() == pytest.approx(losses[1])


def test_a_zero_head_stays_zero_and_treats_the_classes_alike(episode):
    learner = maml(zero_head=True, order=2, inner_train_steps=2)
    loss, logits = learner.loss(episode)
    loss.backward()
    assert not any(x.numpy().any() or x.grad.numpy().any() for x in learner.logits.parameters())
    assert learner.encoder.parameters()[0].grad.numpy().any()
    turned = learner(episode._replace(support_labels=episode.support_labels.flip(2)))
    np.testing.assert_allclose(turned.flip(2).numpy(), logits.numpy(), atol=1e-9)
    learner.eval()
    before = learner(episode).numpy()
    learner.logits.bias.set_value(np.arange(learner.options.k, dtype=before.dtype))
    np.testing.assert_array_equal(learner(episode).numpy(), before)


@pytest.mark.parametrize("inductive", [False, True])
def test_only_transductive_training_sees_the_other_queries(episode, inductive):
    learner = maml(inductive=inductive)
    fewer = learner(episode._replace(query=episode.query[:, :2]))
    assert bool(abs(fewer - learner(episode)[:, :2]).max() < 1e-9) == inductive


def test_maml_takes_fewer_classes_than_its_head_has_but_not_more(episode):
    assert maml(k=5)(episode).shape == [2, 6, 3]
    with pytest.raises(FewShotError, match="--k 3"):
        maml(k=2)(episode)


@pytest.mark.parametrize("method", METHODS)
def test_the_manual_has_every_option(method):
    page = (Path(__file__).parents[2] / "docs" / "methods.md").read_text("utf-8")
    names = [method, *map(flag_name, names_in(METHODS[method].options))]
    assert [name for name in names if f"`{name}`" not in page] == []
