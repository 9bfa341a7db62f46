"""Where pretrained weights come from, and a backbone's name as a MODEL."""

import io
import json
import shutil

import huggingface_hub.constants
import numpy as np
import paddle
import pytest
import safetensors.numpy

from few_shot import FewShotError, ops
from few_shot.cache import file_hash
from few_shot.checkpoints import load_model, new_model, pretrained as loading
from few_shot.checkpoints.hub import Repository
from few_shot.checkpoints.published import pretrained_backbones, pretrained_file
from few_shot.core.registry import BACKBONES
from few_shot.images.preparing import normalise, prepare_image
from few_shot.predict.__main__ import main as predict
from tests.backbones.small import card_of, noise
from tests.methods import TRAINED
from tests.predict.conftest import support  # noqa: F401


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.delenv("FEW_SHOT_BACKBONES", raising=False)
    monkeypatch.setenv("FEW_SHOT_DATA", str(tmp_path))


@pytest.mark.parametrize("kernels", ["auto", "stock"])
def test_features_match_those_of_the_publishers_code(shared, pretrained, kernels):
    if pretrained == "photos-v2":
        pytest.skip("It is compared with transformers, in test_families.py.")
    recorded = np.load(shared / "reference/recorded/backbones.npz")
    learner, card = load_model(pretrained, precision="float32")
    with ops.use_kernels(kernels), paddle.no_grad():
        features = learner.embed(paddle.to_tensor(normalise(recorded["x"], card.images))).numpy()
    if pretrained == "photos":
        expected = np.load(shared / "reference/recorded/siglip.npz")["image_features"]
        features = features[:, : learner.encoder.text_features]
    else:
        expected = recorded[pretrained.replace("-", "_").replace("defects", "dinov2_small")]
    assert abs(features - expected).max() < 1e-4 * abs(expected).max()


@pytest.mark.parametrize("name", pretrained_backbones())
def test_offline_the_error_says_what_to_get_and_where_to_put_it(name, offline, tmp_path):
    with pytest.raises(FewShotError) as error:
        load_model(name)
    repository, revision = pretrained_backbones()[name].source[3:].split("@")
    assert f"{repository}/resolve/{revision}/model.safetensors" in str(error.value)
    assert str(tmp_path / "backbones" / name / "model.safetensors") in str(error.value)


def test_the_text_tower_is_fetched_only_when_it_is_read(small, offline, tmp_path, monkeypatch):
    content, read = (small / "photos/model.safetensors").read_bytes(), []

    class Remote(io.BytesIO):
        def read(self, size):
            read.append(size)
            return super().read(size)

    monkeypatch.setattr(huggingface_hub.HfFileSystem, "open", lambda *_: Remote(content))
    part, hub = BACKBONES["photos"], Repository.parse(BACKBONES["photos"].published.source)
    files = {x: hub.download_tower("", x) for x in ("vision_model", "text_model")}
    hashes = {**part.published.hashes, **{x: file_hash(file) for x, file in files.items()}}
    wanted = load_model(small / "photos").learner.weights()
    shutil.rmtree(tmp_path / "assets")
    shutil.rmtree(small)
    with pytest.raises(FewShotError, match="wrong SHA-256"):
        load_model("photos")
    BACKBONES.put(part._replace(published=part.published._replace(hashes=hashes)))
    read.clear()
    np.testing.assert_equal(load_model("photos").learner.weights(), wanted)
    assert sum(read) < 0.65 * len(content) and not files["text_model"].exists()
    assert pretrained_file("photos", "text_model") == files["text_model"]
    monkeypatch.setattr(loading, "_vocabulary", lambda *_: None)
    monkeypatch.setattr(loading, "tokenise", lambda *_: (np.ones((1, 64), int), np.array([63])))
    assert load_model("photos").learner.encoder.embed_texts(["cat"]).shape == (1, 64)


@pytest.mark.parametrize("name", ["photos", "photos-v2"])
@pytest.mark.slow
def test_the_pooled_output_is_that_of_the_checkpoint(name):
    try:
        models = [
            load_model(x, precision="float32") for x in (name, BACKBONES[name].published.source)
        ]
    except FewShotError as error:
        pytest.skip(str(error))
    with paddle.no_grad():
        ours, theirs = (each.learner.embed(noise(1, 3, 224, 224)).numpy() for each in models)
    np.testing.assert_allclose(ours[:, :768], theirs, atol=1e-5)
    ours, theirs = (each.learner.encoder.embed_texts(["一张猫的照片。"]) for each in models)
    np.testing.assert_equal(ours, theirs)
    assert models[0].card.images.filter == models[1].card.images.filter


def test_a_name_a_folder_and_a_file_give_one_model(small, offline):
    folder = small / "resnet18"
    first, *others = map(load_model, ("resnet18", folder, folder / "model.safetensors"))
    assert first.card.method == "baseline"
    assert first.card.options.temperature == 0.145
    published = safetensors.numpy.load_file(folder / "model.safetensors")
    np.testing.assert_equal(
        first.learner.weights()["encoder.0.0.0.weight"], published["conv1.weight"]
    )
    for other in others:
        assert other.card == first.card
        np.testing.assert_equal(other.learner.weights(), first.learner.weights())


def test_training_starts_from_the_published_weights(small):
    started = new_model(card_of("dinov2"), seed=3).learner.weights()
    np.testing.assert_equal(started, load_model("dinov2-small", "proto").learner.weights())


@pytest.mark.parametrize("method", sorted(set(TRAINED) - {"maml", "feat", "r2d2", "relation"}))
def test_a_head_gives_the_same_answers_on_every_load(small, method):
    images, labels = noise(3, 3, 224, 224), paddle.eye(3)
    with paddle.no_grad():
        learners = [load_model("resnet18", method).learner for _ in range(2)]
        first, second = (each.classify(each.adapt(images, labels), images) for each in learners)
    assert first.argmax(1).tolist() == [0, 1, 2]
    np.testing.assert_equal(first.numpy(), second.numpy())


@pytest.mark.parametrize(
    ("method", "options"), [("maml", {}), ("r2d2", {}), ("matching", {"fce": True})]
)
def test_a_head_that_needs_training_is_refused_before_any_download(offline, method, options):
    with pytest.raises(FewShotError, match=f"train --backbone resnet18 --method {method}"):
        load_model("resnet18", method, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bn1.weight": np.ones(3, np.float32)}, "bn1.weight has the shape"),
        ({"bn1.bias": np.full(32, np.nan, np.float32)}, "bn1.bias holds NaN"),
        ({"layer1.2.bn1.bias": np.ones(32, np.float32)}, "layer1.2.bn1.bias is not expected"),
    ],
)
def test_the_wrong_weights_are_refused(small, change, message):
    path = small / "resnet18/model.safetensors"
    safetensors.numpy.save_file(safetensors.numpy.load_file(path) | change, path)
    with pytest.raises(FewShotError, match=message):
        load_model(path)


def test_a_download_that_was_cut_short_is_refused(small):
    path = small / "dinov2-small/model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(FewShotError, match="cut short"):
        load_model(path)


def test_predict_takes_a_backbones_name(small, support, capsys):  # noqa: F811
    example = sorted(support.glob("*/*.png"))[-1]
    assert (
        predict(
            ["resnet18", "--method", "proto", "--support", str(support), str(example), "--json"]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)[0]["label"] == example.parent.name


def test_damaged_weights_are_neither_used_nor_kept(offline, small, tmp_path, monkeypatch):
    good, cached, asked = small / "resnet18/model.safetensors", tmp_path / "cached", []
    content = good.read_bytes()
    damaged = content[:-4000] + bytes(4000)

    def download(*_, **given):
        asked.append(given["token"])
        if not cached.exists():
            cached.write_bytes(content)
        return str(cached)

    good.write_bytes(damaged)
    with pytest.raises(FewShotError, match="is damaged"):
        load_model("resnet18")
    good.rename(cached)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    load_model("resnet18")
    assert cached.read_bytes() == content
    assert asked == [False, False]  # A mirror gets no token.


def test_a_failed_download_names_offline_mode_or_a_mirror(offline, monkeypatch):
    with pytest.raises(FewShotError, match="HF_HUB_OFFLINE"):
        load_model("resnet18")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: 1 / 0)
    with pytest.raises(FewShotError, match="HF_ENDPOINT"):
        load_model("resnet18")


@pytest.mark.parametrize("name", ["resnet18", "dinov2-small", "photos"])
def test_the_ends_of_a_wide_frame_are_seen(name):
    frame = np.zeros((50, 200, 3), np.uint8)
    frame[:, :10] = frame[:, -10:] = 255
    image = prepare_image(frame, pretrained_backbones()[name].images)
    assert (image[..., [0, -1]] > 0.9).all() and (image[..., 112] < -0.9).all()
