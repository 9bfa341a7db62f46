"""Every backbone against its PyTorch twin: in float64, and in float32 on both engines."""

import pytest

from few_shot.checkpoints.layouts import Layout
from tests.backbones.small import card_of

pytest.importorskip("torch")

from few_shot.parity.learners import check_pair
from few_shot.parity.samples import seeded_model

pytestmark = pytest.mark.usefixtures("small")

SECOND_ORDER = {"k": 2, "order": 2, "inner_lr": 0.01, "inner_val_steps": 1, "inductive": True}


def check(card):
    model = seeded_model(card)
    weights = Layout.of_reference(card.method, torch=True).export(model.learner.weights())
    report = check_pair(model, weights, shots=(2, 1))
    assert report.passed, str(report)
    assert {row.stage for row in report.rows} >= {"block 4", "embeddings", "logits", "gradients"}


@pytest.mark.parametrize(
    "backbone", ["group", "resnet9", "resnet12", "resnet18", "dinov2", "photos"]
)
def test_protonet(backbone):
    check(card_of(backbone))


def test_relationnet_on_its_own_backbone():
    check(card_of("fine", "relation"))


@pytest.mark.parametrize("backbone", ["frozen conv4", "frozen resnet18"])
def test_maml_adapts_only_the_head_of_a_frozen_backbone(backbone):
    check(card_of(backbone, "maml", **SECOND_ORDER, learn_inner_lr=True))


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["group", "resnet9", "resnet12", "resnet18", "dinov2"])
def test_second_order_maml(backbone):
    check(card_of(backbone, "maml", **SECOND_ORDER, learn_inner_lr=True))


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["resnet18", "dinov2"])
def test_a_method_that_reads_the_feature_map(backbone):
    check(card_of(backbone, "fedsnet"))
