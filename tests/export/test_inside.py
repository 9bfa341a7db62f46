"""What a graph does itself: preparing pixels, MAML's steps, and a plug-in's norms."""

import json

import numpy as np
import paddle
import pytest
from paddle import nn
from PIL import Image

import few_shot
from few_shot import Classifier, FewShotError
from few_shot.checkpoints import Card, load_model, new_model
from few_shot.core.registry import METHODS, BackboneOptions
from few_shot.datasets import draw_glyph
from few_shot.export import export_model
from few_shot.export.pixels import prepared
from few_shot.images.preparing import ImageSettings, prepare_image


@pytest.fixture
def run(onnx_extra):
    import onnxruntime

    return lambda file, **feed: onnxruntime.InferenceSession(file).run(None, feed)[0]


@pytest.mark.parametrize("size", [(20, 33), (300, 101), (64, 64), (131, 90)])
@pytest.mark.parametrize(
    "settings",
    [
        ImageSettings(),
        ImageSettings("photo", 32, 3),
        ImageSettings("frame", 48, 3, width=20),
        ImageSettings.imagenet(40, filter="bilinear"),
    ],
    ids=["glyph", "photo", "frame", "bilinear"],
)
def test_pixels_are_prepared_as_pillow_does_to_within_a_level(settings, size):
    squares = np.random.default_rng(0).integers(256, size=(9, 9, 3), dtype=np.uint8)
    pixels = np.array(Image.fromarray(squares).resize(size, Image.Resampling.NEAREST))
    for invert in False, True:
        found = prepared(paddle.to_tensor(pixels[None]), settings, invert).numpy()[0]
        levels = abs(found - prepare_image(pixels, settings, invert)) * settings.scaling[1][0] * 255
        assert levels.max() < 2.1 and levels.mean() < 0.1


def test_a_graph_takes_bytes_of_any_size_and_has_a_json_card(run, tmp_path):
    classifier = Classifier("proto-omniglot").fit([draw_glyph(x, 0) for x in range(3)], [*"abc"])
    result = export_model(classifier, tmp_path / "a.onnx", pixels=True)
    assert json.loads((tmp_path / "a.card.json").read_text()) == json.loads(
        json.dumps(result["card"])
    )
    for size in (105, 105), (400, 333):
        images = np.array([draw_glyph(x, 1).convert("RGB").resize(size) for x in range(3)])
        found = run(tmp_path / "a.onnx", pixels=images)
        np.testing.assert_allclose(found, classifier.predict_proba(images), atol=1e-3)
    with pytest.raises(FewShotError, match="tidies"):
        export_model("drawings", tmp_path / "b.onnx", graph="encoder", pixels=True)


@pytest.mark.parametrize("model", ["maml-omniglot", "colour", "frozen", "zero"])
def test_mamls_graph_adapts_as_predict_does(run, tmp_path, model):
    given = {"inner_lr": 0.02, "learn_inner_lr": True, "zero_head": model == "zero"}
    options = METHODS.options_for("maml", given)
    backbone = BackboneOptions(width=8, freeze=model == "frozen")
    card = Card("maml", options, backbone, ImageSettings("photo", 35, 3))
    classifier = Classifier(load_model(model) if "-" in model else new_model(card), unknown=False)
    export_model(classifier, tmp_path / "a.onnx")

    def batch(pairs):
        return np.stack([classifier.encoder.prepare(draw_glyph(*pair)) for pair in pairs])

    asked = [(character, 9) for character in range(6)]
    for shots in (1, 1), (1,) * 5, (3, 3, 3), (5, 2, 1, 3), (1,) * 6:
        shown = [
            (character, hand) for character, count in enumerate(shots) for hand in range(count)
        ]
        labels = np.eye(len(shots), dtype="f").repeat(shots, 0)
        found = run(
            tmp_path / "a.onnx", support=batch(shown), support_labels=labels, query=batch(asked)
        )
        if len(shots) > 5:
            assert np.isnan(found).all()
            continue
        classifier.fit([draw_glyph(*pair) for pair in shown], labels.argmax(1))
        wanted = classifier.predict_proba([draw_glyph(*pair) for pair in asked])
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_plugins_group_norm_keeps_its_epsilon(run, tmp_path):
    import onnx

    @few_shot.register_backbone("grouped")
    def grouped(channels, size):
        return nn.Sequential(nn.Conv2D(channels, 8, 3), nn.GroupNorm(2, 8, 0.25), nn.ReLU())

    export_model(new_model(Card("proto", None, "grouped")), tmp_path / "a.onnx")
    nodes = onnx.load(tmp_path / "a.onnx").graph.node
    assert {x.f for node in nodes for x in node.attribute if x.name == "epsilon"} == {0.25}


def test_int8_rounding_makes_up_for_its_errors_on_smooth_inputs():
    from few_shot.export.rounding import rounded

    random = np.random.default_rng(0)
    inputs, weights = random.normal(size=(2000, 150)).cumsum(1), random.normal(0, 3, (16, 150))
    plain, mended = (
        inputs[1000:] @ (rounded(weights, 63, x) - weights).T for x in (None, inputs[:1000])
    )
    assert mended.std() < 0.3 * plain.std()
