"""Other people's checkpoints, against the libraries that wrote them."""

import json
import shutil

import huggingface_hub
import numpy as np
import paddle
import pytest
import safetensors.numpy
from PIL import Image

from few_shot import Classifier, Encoder, FewShotError, ops
from few_shot.checkpoints import Card, load_model, new_model
from few_shot.export import export_model
from few_shot.train import train
from tests.backbones.checkpoints import ODD, library, odd
from tests.backbones.small import noise
from tests.backbones.test_photos import COLOURS, paint

pytest.importorskip("torch")

from few_shot.parity import check_model
from few_shot.parity.learners import check_twin

ON_THE_HUB = [
    "google/vit-base-patch16-224",
    "facebook/dinov2-base",
    "facebook/dinov2-with-registers-small",
    "google/siglip-base-patch16-224",
    "google/siglip2-base-patch16-224",
    "openai/clip-vit-base-patch32",
    "microsoft/resnet-50",
    "timm/resnet50.a1_in1k",
    "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
    "timm/vit_small_patch14_dinov2.lvd142m",
    "timm/mobilenetv3_small_100.lamb_in1k",
    "timm/mobilenetv3_large_100.ra_in1k",
]


def require_match(model, has_texts):
    report = check_model(model)
    assert report and " against " in report.title, str(report)
    stages = {row.stage for row in report.rows}
    assert stages >= {"block 1", "block 3", "features"}
    assert ("text features" in stages) == has_texts


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("name", ODD)
def test_odd_sizes_match_their_library(name, tmp_path):
    require_match(odd(name, tmp_path), name in ("clip", "siglip", "naflex"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_THE_HUB)
def test_real_weights_match_their_library(name):
    library("timm" if name.startswith("timm") else "transformers")
    try:
        model = load_model(f"hf:{name}")
    except FewShotError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip(str(error))
    require_match(model, "lip" in name)


def test_a_misread_setting_is_a_mismatch(tmp_path):
    model = load_model(folder := odd("dinov2", tmp_path))
    edit(folder / "config.json", layer_norm_eps=0.1)
    assert check_model(model).first_mismatch.stage == "block 2"


@pytest.mark.parametrize("name", ["vit", "registers", "clip", "timm resnet-d", "mobilenet small"])
def test_training_matches_the_twin(name, tmp_path):
    report = check_twin(load_model(odd(name, tmp_path), "proto"))
    assert report and "gradients" in {row.stage for row in report.rows}, str(report)


@pytest.mark.parametrize(
    ("name", "file", "change", "message"),
    [
        ("vit", "config.json", {"model_type": "swin"}, "'swin' is not supported"),
        ("vit", "config.json", {"hidden_act": "relu"}, "hidden_act = 'relu'"),
        ("vit", "config.json", {"rope_theta": 100}, "rope_theta = 100"),
        ("vit", "config.json", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("vit", "config.json", {"num_attention_heads": 5}, "does not divide"),
        ("dinov2", "config.json", {"use_swiglu_ffn": True}, "use_swiglu_ffn"),
        ("vit", "preprocessor_config.json", {"do_flip_channel_order": True}, "do_flip"),
        ("vit", "preprocessor_config.json", {"size": {"height": 35, "width": 70}}, "no square"),
        ("timm resnet", "config.json", {"model_args": {"act_layer": "silu"}}, "act_layer"),
        ("timm resnet", "config.json", {"architecture": "seresnet50"}, "'seresnet50'"),
    ],
)
def test_what_is_unknown_is_refused_by_name(name, file, change, message, tmp_path):
    edit((folder := odd(name, tmp_path)) / file, **change)
    with pytest.raises(FewShotError, match=message):
        load_model(folder)


def test_weights_that_no_layer_takes_are_refused(tmp_path):
    file = odd("timm vit", tmp_path) / "model.safetensors"
    more = {"blocks.0.attn.q_norm.weight": np.ones(14, "f")}
    safetensors.numpy.save_file(safetensors.numpy.load_file(file) | more, file)
    with pytest.raises(FewShotError, match=r"q_norm\.weight is not expected"):
        load_model(file.parent)


def test_images_are_prepared_as_its_files_say_but_never_cropped(tmp_path):
    processor = {"size": {"shortest_edge": 40}, "crop_size": 35, "resample": 2}
    encoder = Encoder(odd("vit", tmp_path, processor=processor))
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(30, 50, 3), dtype="u1"))
    wanted = (np.array(image.resize((35, 35), 2)) / 255 - (0.4, 0.5, 0.6)) / (0.2, 0.3, 0.4)
    np.testing.assert_allclose(encoder.prepare(image), wanted.transpose(2, 0, 1), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_pytorch_file_gives_the_same_weights_and_runs_no_code(dtype, tmp_path):
    import safetensors.torch
    import torch

    file = (folder := odd("resnet", tmp_path)) / "model.safetensors"
    state = safetensors.torch.load_file(file)
    state = {k: x.to(getattr(torch, dtype)) if x.ndim else x for k, x in state.items()}
    safetensors.torch.save_file(state, file)
    wanted = load_model(folder).learner.weights()
    file.unlink()
    torch.save(state, folder / "pytorch_model.bin")
    np.testing.assert_equal(load_model(folder).learner.weights(), wanted)

    class Harmful:
        def __reduce__(self):
            return shutil.rmtree, (str(folder),)

    torch.save(state | {"more": Harmful()}, folder / "pytorch_model.bin")
    with pytest.raises(FewShotError, match="rmtree"):
        load_model(folder)
    assert folder.exists()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The Hub's cache holds one model, and nothing else can be had."""
    folder = tmp_path / "hub" / "models--someone--small"
    shutil.copytree(odd("siglip", tmp_path), folder / "snapshots" / ("a" * 40))
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text("a" * 40)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return folder


def test_a_classifier_file_pins_the_revision_and_the_hash(hub, tmp_path):
    examples, file = paint(tmp_path / "a"), tmp_path / "a.classifier"
    (fitted := Classifier("hf:someone/small").fit(examples)).save(file)
    assert fitted.gallery_.name_vectors([*COLOURS]).shape == (3, 42)
    (hub / "refs" / "main").write_text("b" * 40)
    loaded = Classifier.load(file)
    assert loaded.model.card.backbone.backbone == "hf:someone/small@" + "a" * 40
    np.testing.assert_equal(loaded.predict_proba(examples), fitted.predict_proba(examples))
    weights = hub / "snapshots" / ("a" * 40) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-400] + bytes(400))
    with pytest.raises(FewShotError, match="needs the backbone"):
        Classifier.load(file).predict(examples)


def test_a_classifier_outlives_the_folder_of_its_checkpoint(tmp_path):
    examples, folder = paint(tmp_path / "a"), odd("registers", tmp_path)
    (fitted := Classifier(folder).fit(examples)).save(tmp_path / "a.classifier")
    shutil.rmtree(folder)
    found = Classifier.load(tmp_path / "a.classifier").predict_proba(examples)
    np.testing.assert_equal(found, fitted.predict_proba(examples))


@pytest.mark.parametrize("name", ["clip", "registers"])
def test_odd_sizes_run_in_int8(name, tmp_path):
    from few_shot.kernels.dense import FORMS

    folder = odd(name, tmp_path)
    models = [load_model(folder, precision=each) for each in ("float32", "int8")]
    with paddle.no_grad():
        exact, near = (x.learner.embed(noise(3, *x.card.images.shape)).numpy() for x in models)
    assert 0 < abs(near - exact).max() < 0.05 * abs(exact).max() or "int8" not in FORMS


@pytest.mark.parametrize("name", ["clip", "registers", "timm resnet-d", "mobilenet small"])
def test_a_classifier_exports(name, tmp_path):
    pytest.importorskip("paddle2onnx")
    classifier = Classifier(odd(name, tmp_path)).fit(paint(tmp_path / "a"))
    assert export_model(classifier, tmp_path / "a.onnx")["max_difference"] < 1e-4


def test_a_checkpoint_trains_as_a_pretrained_backbone(tmp_path):
    folder, data = odd("vit classifier", tmp_path), tmp_path / "data"
    for number in range(4):
        paint(data, [f"{name}{number}" for name in COLOURS], shots=6)
    small = {"k_train": 2, "q_train": 1, "k_val": 2, "k_test": 2, "q_val": 1, "q_test": 1}
    small |= {"epochs": 1, "episodes_per_epoch": 2, "val_episodes": 2, "test_episodes": 2}
    train(backbone=str(folder), dataset=data, out=tmp_path / "run", report=False, **small)
    before = load_model(folder).learner.weights()
    shutil.rmtree(folder)
    after = load_model(tmp_path / "run" / "last.safetensors").learner.weights()
    assert 0 < max(abs(after[name] - x).max() for name, x in before.items()) < 1e-3


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenet_v3_small"])
def test_the_weights_of_paddle_vision_are_a_model(name, tmp_path):
    paddle.seed(0)
    theirs, rng = getattr(paddle.vision.models, name)(), np.random.default_rng(0)
    for weight in theirs.state_dict().values():
        if weight.ndim == 1:
            weight.set_value(weight.numpy() + rng.uniform(0, 0.3, weight.shape).astype("f"))
    paddle.save(theirs.state_dict(), str(file := tmp_path / "theirs.pdparams"))
    theirs.eval()
    theirs.num_classes, images = 0, noise(2, 3, 64, 64)
    with paddle.no_grad():
        wanted, found = theirs(images).flatten(1), load_model(file).learner.embed(images)
    assert abs(found - wanted).max() < 1e-4 * abs(wanted).max()


@pytest.mark.parametrize("name", ["conv4", "resnet12", "vit", "timm resnet", "mobilenet small"])
def test_hooks_are_called(name, tmp_path, capsys):
    model = load_model(odd(name, tmp_path)) if name in ODD else new_model(Card("proto", None, name))
    backbone, shape = model.learner.encoder, model.card.images.shape
    backbone.eval()
    count = sum(weight.size for weight in backbone.parameters())
    assert paddle.summary(backbone, (1, *shape))["total_params"] >= count
    images, seen = noise(2, *shape), []
    with ops.use_kernels("auto"), paddle.no_grad():
        wanted = backbone(images)
    backbone[1].register_forward_post_hook(lambda _, __, output: seen.append(output))
    features = backbone(images)
    assert abs(features - wanted).max() < 1e-4 * abs(wanted).max()
    assert paddle.grad(features[0, :9].sum(), seen)[0].abs().max() > 0  # As Grad-CAM does.


def test_static_mode_is_named():
    encoder = Encoder(new_model(Card("proto", None)))
    paddle.enable_static()
    try:
        for call in lambda: load_model("drawings"), lambda: encoder.embed(np.eye(28)):
            with pytest.raises(FewShotError, match="disable_static"):
                call()
    finally:
        paddle.disable_static()
