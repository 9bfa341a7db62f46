"""What every backbone does under every method, with no PyTorch to compare against."""

from dataclasses import replace

import numpy as np
import paddle
import pytest

from few_shot import FewShotError, ops
from few_shot.checkpoints import load_model, new_model, save_model
from few_shot.core.episode import Episode
from few_shot.export import export_model
from few_shot.images.preparing import ImageSettings
from few_shot.methods import BackboneOptions
from few_shot.predict import Classifier
from tests.backbones.small import BACKBONES, card_of, noise
from tests.methods import TRAINED

pytestmark = pytest.mark.usefixtures("small")

GENTLE = {"maml": {"k": 2, "inner_lr": 0.01, "inner_val_steps": 1}}
OWN = ["group", "resnet9", "resnet12", "resnet18", "dinov2"]


def episode_for(card):
    return Episode.from_batch(noise(1, 6, *card.images.shape), n=2, k=2, q=1)


@pytest.mark.parametrize("backbone", OWN)
@pytest.mark.parametrize("method", TRAINED)
def test_every_method_learns_and_answers_each_query_alone(method, backbone):
    card = card_of(backbone, method, **GENTLE.get(method, {}))
    learner, episode = new_model(card).learner, episode_for(card)
    learner.loss(episode)[0].backward()
    first = learner.encoder.parameters()[0].grad.numpy()
    assert np.isfinite(first).all() and first.any()

    learner.eval()
    with paddle.no_grad():
        state = learner.adapt(episode.support[0], episode.support_labels[0])
        together, alone = (learner.classify(state, episode.query[0, :n]).numpy() for n in (2, 1))
    np.testing.assert_allclose(alone, together[:1], atol=1e-4 * abs(together).max())


@pytest.mark.parametrize("backbone", ["group", "resnet12"])
def test_the_kernels_have_stock_paddles_second_derivatives(backbone):
    card, gradients = card_of(backbone, "maml", **GENTLE["maml"], order=2), []
    for kernels in "auto", "stock":
        learner = new_model(card).learner
        with ops.use_kernels(kernels):
            learner.loss(episode_for(card))[0].backward()
        gradients.append(np.concatenate([p.grad.numpy().ravel() for p in learner.parameters()]))
    np.testing.assert_allclose(*gradients, atol=1e-3 * abs(gradients[1]).max())


@pytest.mark.parametrize("backbone", [name for name in BACKBONES if name != "photos"])
def test_the_kernels_agree_with_stock_paddle_at_any_size(backbone):
    card = card_of(backbone)
    encoder = new_model(card).learner.encoder
    encoder.eval()
    with paddle.no_grad():
        assert (
            tuple(encoder.feature_map(noise(1, *card.images.shape)).shape[1:]) == encoder.map_shape
        )
        assert encoder(noise(1, *card.images.shape)).shape[1] == encoder.num_features
        # The more pixels, the more of a ResNet's layers take Winograd's layout.
        for images in noise(1, 3, 42, 70), noise(5, 3, 56, 42), noise(17, 3, 70, 56):
            with ops.use_kernels("stock"):
                expected = encoder(images).numpy()
            fast = encoder(images).numpy()
            np.testing.assert_allclose(fast, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("backbone", OWN)
def test_a_broken_weight_gives_no_plausible_features(backbone):
    card = card_of(backbone)
    learner = new_model(card).learner
    learner.eval()
    broken = learner.parameters()[0].numpy()
    broken.flat[0] = np.nan
    learner.parameters()[0].set_value(broken)
    with paddle.no_grad():
        assert np.isnan(learner.embed(noise(2, *card.images.shape)).numpy()).any(1).all()


@pytest.mark.parametrize("backbone", ["frozen conv4", "frozen resnet18"])
@pytest.mark.parametrize(
    ("method", "options"), [("proto", {"learn_scale": True}), ("maml", {"k": 2})]
)
def test_training_leaves_a_frozen_backbone_alone(backbone, method, options):
    card = card_of(backbone, method, **options)
    learner = new_model(card).learner
    before = learner.weights()
    learner.loss(episode_for(card))[0].backward()
    paddle.optimizer.Adam(0.1, parameters=learner.parameters()).step()
    changed = [name for name, new in learner.weights().items() if (new != before[name]).any()]
    assert changed and not any(name.startswith("encoder.") for name in changed)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_maml_is_transductive_only_with_batch_statistics(backbone):
    transductive = new_model(card_of(backbone, "maml")).learner.transductive
    assert transductive == (backbone in ("fine", "resnet9", "resnet12", "resnet18"))


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize(("method", "suffix"), [("proto", "safetensors"), ("maml", "pdparams")])
def test_a_saved_model_needs_no_published_file(backbone, method, suffix, small, tmp_path):
    model = new_model(card_of(backbone, method))
    save_model(model, tmp_path / f"model.{suffix}")
    for path in small.glob("*/*"):
        path.write_bytes(b"")
    loaded = load_model(tmp_path / f"model.{suffix}")
    assert loaded.card.backbone == model.card.backbone
    np.testing.assert_equal(loaded.learner.weights(), model.learner.weights())


@pytest.mark.parametrize(
    ("backbone", "images", "message"),
    [
        ("resnet18", ImageSettings(), "pretrained on colour photos"),
        ("dinov2", ImageSettings("photo", 100, 3), "patches of 14×14"),
        ("resnet12", ImageSettings(size=15), "at least 16×16"),
    ],
)
def test_images_that_a_backbone_cannot_take_are_refused(backbone, images, message):
    with pytest.raises(FewShotError, match=message):
        new_model(replace(card_of(backbone), images=images))


@pytest.mark.parametrize("option", [{"width": 32}, {"norm": "group"}])
def test_conv4s_options_are_refused_elsewhere(option):
    with pytest.raises(FewShotError, match="belongs to --backbone conv4"):
        BackboneOptions("resnet9", **option)


EXPORTED = ["group proto", "resnet12 maml", "resnet18 baseline", "dinov2 maml", "dinov2 baseline"]
QUICK = ["dinov2 baseline onnx", "resnet18 baseline paddle"]


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=() if case in QUICK else pytest.mark.slow)
        for case in (f"{pair} {format}" for pair in EXPORTED for format in ("onnx", "paddle"))
    ],
)
def test_a_classifier_exports(case, tmp_path):
    backbone, method, format = case.split()
    if format == "onnx":
        pytest.importorskip("paddle2onnx")
    model = new_model(card_of(backbone, method, **GENTLE.get(method, {})))
    photos = np.random.default_rng(0).integers(256, size=(4, 48, 48, 3), dtype=np.uint8)
    classifier = Classifier(model).fit(photos, ["a", "a", "b", "b"])
    out = tmp_path / ("graph.onnx" if format == "onnx" else "graph")
    assert export_model(classifier, out, format=format)["max_difference"] < 1e-4
