"""`photos`: its text tower, and names on their way from a folder to the answers."""

import json
import shutil

import numpy as np
import paddle
import pytest
import safetensors.numpy
from PIL import Image

from few_shot import FewShotError, ops
from few_shot.backbones import photos
from few_shot.checkpoints import load_model
from few_shot.checkpoints.published import pretrained_file
from few_shot.datasets import prepare_image
from few_shot.eval import evaluate_model
from few_shot.export import export_model
from few_shot.methods import ridge
from few_shot.predict import Classifier
from few_shot.predict.__main__ import main as predict

COLOURS = {"red": (200, 30, 30), "green": (30, 160, 50), "blue": (30, 50, 200)}


def paint(folder, names=COLOURS, shots=2):
    for name, colour in zip(names, COLOURS.values(), strict=True):
        (folder / name).mkdir(parents=True)
        for shot in range(shots):
            Image.new("RGB", (40, 30), tuple(x + 9 * shot for x in colour)).save(
                folder / name / f"{shot}.png"
            )
    return folder


@pytest.fixture
def real():
    try:
        return pretrained_file("photos"), pretrained_file("photos", "spiece.model")
    except FewShotError as error:
        pytest.skip(str(error))


@pytest.fixture
def read(small, monkeypatch):
    """The texts that were read. A colour's vector leans to the next colour's images."""
    texts, model = [], load_model("photos")
    images = [
        prepare_image(Image.new("RGB", (9, 9), x), model.card.images) for x in COLOURS.values()
    ]
    pooled = model.learner.embed(paddle.to_tensor(np.stack(images))).numpy()[:, :64]
    vectors = dict(zip(COLOURS, pooled + 0.3 * np.roll(pooled, 1, axis=0), strict=True))

    def embed_texts(_, new):
        texts.extend(new)
        return np.stack([vectors[text.split()[-1][:-1]] for text in new])

    monkeypatch.setattr(photos.Siglip, "embed_texts", embed_texts)
    return texts


@pytest.mark.parametrize("kernels", ["auto", "stock"])
def test_the_text_tower_matches_its_twin(kernels):
    torch = pytest.importorskip("torch")
    from few_shot.parity.twins.siglip import TextTower

    ours, twin = photos.TextTower(64, 2), TextTower(1, 2)
    twin.load_state_dict({k: torch.tensor(x.numpy()) for k, x in ours.state_dict().items()})
    tokens = np.random.default_rng(0).integers(32_000, size=(3, 64))
    with ops.use_kernels(kernels), paddle.no_grad():
        found = ours(paddle.to_tensor(tokens)).numpy()
    np.testing.assert_allclose(found, twin(torch.tensor(tokens)).detach(), atol=1e-5)


def test_tokens_are_the_publishers(shared, real):
    recorded = np.load(shared / "reference/recorded/siglip.npz")
    np.testing.assert_equal(
        photos.tokenise(recorded["texts"].tolist(), real[1]), recorded["token_ids"]
    )
    (long,) = photos.tokenise(["cat " * 500], real[1])
    assert len(long) == 64 and long[-1] == 1 != long[-2]


@pytest.mark.slow
def test_text_features_are_the_publishers(shared, real):
    recorded = np.load(shared / "reference/recorded/siglip.npz")
    found = load_model("photos").learner.encoder.embed_texts(recorded["texts"].tolist())
    assert abs(found - recorded["text_features"]).max() < 1e-4 * abs(found).max()


def test_both_towers_come_from_a_folder_that_is_the_model(small, tmp_path, monkeypatch):
    folder, tower = shutil.move(small / "photos", tmp_path / "copy"), photos.TextTower(64, 4)
    weights = {photos._text_key(name): x.numpy() for name, x in tower.state_dict().items()}
    file = folder / "model.safetensors"
    safetensors.numpy.save_file(safetensors.numpy.load_file(file) | weights, file)
    (folder / "spiece.model").write_bytes(b"not a vocabulary")
    learner = load_model(folder).learner
    with pytest.raises(FewShotError, match=r"copy.spiece\.model is damaged"):
        learner.embed_names(["cat", "dog"])
    tokens = np.arange(64)[None]
    monkeypatch.setattr(photos, "tokenise", lambda *_: tokens)
    wanted = tower(paddle.to_tensor(tokens)).numpy()
    np.testing.assert_allclose(learner.encoder.embed_texts(["cat"]), wanted, atol=1e-5)


def test_names_are_read_once_and_only_if_they_can_help(read, tmp_path, capsys):
    def probability(folder, *flags):
        query = min(folder.glob("*/0.png"), key=lambda path: Image.open(path).getpixel((0, 0)))
        assert predict(["photos", "--support", str(folder), str(query), "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)[0]["probability"]

    named, numbered = paint(tmp_path / "a"), paint(tmp_path / "b", ["class_3", "class_2", "1"])
    plain = probability(named, "--no-names")
    assert probability(numbered) == pytest.approx(plain, abs=1e-6) and not read
    assert probability(named) != pytest.approx(plain, abs=1e-6)
    read.clear()
    Classifier("photos").fit(named).add_class("red", Image.new("RGB", (9, 9), "red"))
    assert read == ["a photo of blue.", "a photo of green.", "a photo of red."]


def test_episodes_get_the_names_of_their_own_classes(read, tmp_path, monkeypatch):
    weights, weigh = [], ridge.name_weight
    monkeypatch.setattr(ridge, "name_weight", lambda *x: weights.append(weigh(*x)) or weights[-1])
    evaluate_model(
        "photos", dataset=paint(tmp_path / "a"), k_test=3, n_test=1, q_test=1, episodes=9
    )
    assert len(weights) == 9 and min(weights) > 0


def test_a_classifier_file_keeps_the_names_and_reads_only_new_ones(read, tmp_path):
    folder = paint(tmp_path / "a")
    shutil.rmtree(folder / "green")
    shutil.rmtree(folder / "blue")
    queries = [Image.new("RGB", (9, 9), colour) for colour in COLOURS.values()]
    fitted = Classifier("photos").add(folder).add_class("green")
    fitted.save(tmp_path / "a.classifier")
    read.clear()
    loaded = Classifier.load(tmp_path / "a.classifier")
    np.testing.assert_equal(loaded.predict_proba(queries), fitted.predict_proba(queries))
    loaded.add_class("red", queries[0])
    assert not read
    assert loaded.add_class("blue").predict(queries).tolist() == [*COLOURS]
    assert read == ["a photo of blue."]


@pytest.mark.parametrize(("name", "flags"), [("class_3", []), ("green", ["--no-names"])])
def test_a_class_of_no_examples_needs_a_name_that_is_read(read, tmp_path, capsys, name, flags):
    folder = paint(tmp_path / "a", ["red", "1", "2"])
    (folder / name).mkdir()
    assert (
        predict(["photos", "--support", str(folder), str(folder / "1"), "--empty-classes", *flags])
        == 2
    )
    assert f"{name!r} has no images" in capsys.readouterr().err


@pytest.mark.parametrize("format", ["onnx", pytest.param("paddle", marks=pytest.mark.slow)])
def test_a_graph_holds_the_prior(read, tmp_path, format):
    pytest.importorskip("paddle2onnx")
    classifier = Classifier("photos").fit(paint(tmp_path / "a"))
    result = export_model(classifier, tmp_path / f"graph.{format}", format=format)
    assert result["max_difference"] < 1e-4 and len(read) == 3
    assert result["card"]["images"]["mean"] == result["card"]["images"]["deviation"] == [0.5] * 3


def test_an_empty_folder_is_a_class_only_if_asked(read, tmp_path, capsys):
    folder = paint(tmp_path / "a")
    for file in (folder / "green").iterdir():
        file.unlink()
    words = ["photos", "--support", str(folder), str(folder / "red/0.png"), "--json", "--top", "9"]
    for flags, ways in ([], 2), (["--empty-classes"], 3):
        assert predict([*words, *flags]) == 0
        assert len(json.loads(capsys.readouterr().out)[0]["top"]) == ways
