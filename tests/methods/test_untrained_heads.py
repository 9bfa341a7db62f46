"""The heads that need no training."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from few_shot import FewShotError
from few_shot.checkpoints import load_model
from few_shot.core import Episode
from few_shot.core.registry import METHODS
from few_shot.datasets import draw_glyph
from few_shot.eval import evaluate_model
from few_shot.predict import Classifier
from few_shot.train import train

# How each one's recorded array follows from its logits.
RECORDED = {
    "simpleshot": lambda logits: logits / 10,
    "finetune": lambda logits: logits / 10,
    "transductive-finetune": lambda logits: logits / 10,
    "tim": lambda logits: logits / 10,
    "bdcspn": lambda logits: logits / 10,
    "laplacianshot": F.softmax,
    "ptmap": paddle.exp,
}


def head(method, **options):
    return METHODS[method].build(paddle.nn.Identity(), METHODS.options_for(method, options))


def logits_of(learner, support, labels, query):
    parts = support, np.eye(labels.max() + 1)[labels], query, np.zeros(len(query), int)
    return learner(Episode(*(paddle.to_tensor(part[None]) for part in parts)))[0]


@pytest.mark.parametrize("method", RECORDED)
def test_it_gives_what_easyfsl_gave(method, shared):
    recorded = np.load(shared / "reference/recorded/heads.npz")
    episode = (recorded[name] for name in ("support", "support_labels", "query"))
    rate = {"tuning_lr": 1e-3} if method == "transductive-finetune" else {}
    found = RECORDED[method](logits_of(head(method, normalise=False, **rate), *episode)).numpy()
    np.testing.assert_allclose(found, recorded[method.replace("-", "_")], rtol=0, atol=1e-6)


def test_alpha_tim_descends_its_loss():
    rng, labels = np.random.default_rng(0), np.arange(3)
    support, query = rng.normal(size=(3, 6)), rng.normal(size=(8, 6))
    prototypes = paddle.create_parameter([3, 6], "float64")
    prototypes.set_value(support)
    optimiser = paddle.optimizer.Adam(0.01, parameters=[prototypes])

    def logits(x):
        return 10 * F.normalize(paddle.to_tensor(x)) @ F.normalize(prototypes).T

    for _ in range(5):
        p = F.softmax(logits(query))
        information = ((p**4).sum(1).mean() - (p.mean(0) ** 4).sum()) / 3
        (F.cross_entropy(logits(support), paddle.to_tensor(labels)) - information).backward()
        optimiser.step()
        optimiser.clear_grad()
    learner = head("tim", normalise=False, alpha=4.0, tuning_steps=5, tuning_lr=0.01)
    np.testing.assert_allclose(logits_of(learner, support, labels, query), logits(query), atol=1e-5)


@pytest.mark.parametrize("method", RECORDED)
def test_it_scores_well_on_a_trained_backbone_and_says_how(method):
    score = evaluate_model(load_model("proto-omniglot", method), dataset="glyphs", episodes=5)
    assert score["accuracy"] > 0.9
    assert score["transductive"] == (method not in ("simpleshot", "finetune"))


def test_training_one_is_refused(tmp_path):
    with pytest.raises(FewShotError, match="with --method tim"):
        train(method="tim", dataset="glyphs", out=tmp_path / "run")


@pytest.mark.parametrize(
    ("method", "transductive", "warns"),
    [("ptmap", True, True), ("ptmap", False, False), ("bdcspn", True, False)],
)
def test_predict_warns_of_a_head_that_expects_even_classes(method, transductive, warns, caplog):
    classifier = Classifier(load_model("proto-omniglot", method), transductive=transductive)
    classifier.fit([draw_glyph(600, 0), draw_glyph(601, 0)], ["a", "b"])
    classifier.predict([draw_glyph(600, hand) for hand in (1, 2)])
    assert ("as many images of each class" in caplog.text) == warns
