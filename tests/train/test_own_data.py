"""Training and scoring on a user's photos."""

import json
import logging
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from few_shot import FewShotError
from few_shot.backbones.conv4 import Conv4
from few_shot.checkpoints import load_model
from few_shot.checkpoints.card import Card
from few_shot.core.registry import METHODS
from few_shot.datasets import ImageSettings, load_splits
from few_shot.eval import evaluate_model
from few_shot.eval.__main__ import main as eval_main
from few_shot.train import episodes, train
from few_shot.train.flags import TrainOptions
from few_shot.train.plan import new_plan, require_room
from tests.methods import TRAINED
from tests.train.tiny import bits, read_log

QUICK = {
    "width": 4,
    "image_size": 32,
    "epochs": 1,
    "episodes_per_epoch": 2,
    "val_episodes": 4,
    "test_episodes": 4,
    "schedule": "constant",
    "report": False,
    "verbose": False,
}


def write_photos(root, counts, seed=0):
    """Each class is noise around a colour of its own."""
    rng = np.random.default_rng(seed)
    for number, count in enumerate(counts):
        (root / f"c{number:02}").mkdir(parents=True)
        colour = rng.integers(216, size=3)
        for image in range(count):
            pixels = (colour + rng.integers(40, size=(12, 12, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(root / f"c{number:02}" / f"{image}.png")
    return root


@pytest.mark.parametrize("recipe", ["reference", "tuned"])
def test_mamls_inner_steps_do_not_overshoot_on_photos(tmp_path, recipe):
    """At their full size, which is what makes a step too long."""
    data = write_photos(tmp_path / "data", [2] * 15)
    settings = QUICK | {"image_size": 84, "width": 32, "episodes_per_epoch": 1}
    settings |= {"meta_batch_size": 1, "val_episodes": 2, "test_episodes": 2}
    train(out=tmp_path / "run", dataset=data, method="maml", recipe=recipe, **settings)
    (epoch,) = read_log(tmp_path / "run")
    assert max(epoch["loss"], epoch["val_loss"]) < np.log(5)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("own") / "photos", [4] * 12 + [1])


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return out, train(dataset=photos, out=out, seed=3, **QUICK)


def test_defaults_shrink_to_the_folder_and_say_so(photos, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "few_shot"):
        settings = train(dataset=photos, out=tmp_path, q_val=2, **QUICK | {"report": True})
    names = "k_train", "q_train", "k_val", "q_val", "k_test", "q_test"
    assert [settings["settings"][name] for name in names] == [6, 3, 3, 2, 3, 3]
    for words in "train: 6 classes, 24 images", "'c12' (1)", "--k-train 6", "--q-test 3":
        assert words in caplog.text
    assert (tmp_path / "report.html").is_file()


@pytest.mark.parametrize("given", [{"k_train": 7}, {"q": 4}, {"method": "maml", "k": 4}])
def test_given_values_never_shrink(photos, tmp_path, given):
    with pytest.raises(FewShotError, match=r"Cannot draw|these have fewer"):
        train(dataset=photos, out=tmp_path / "run", **QUICK | given)
    assert not (tmp_path / "run").exists()


def test_eval_follows_the_stored_split_wherever_the_data_goes(photos, run, tmp_path):
    out, results = run
    dealt = load_model(out).card.class_split
    assert dealt == load_splits(photos, seed=3).class_split != load_splits(photos).class_split
    assert evaluate_model(out, episodes=4).items() <= results.items()
    moved = evaluate_model(out, dataset=shutil.copytree(photos, tmp_path / "moved"), episodes=4)
    assert (moved["split"], moved["loss"]) == ("standard", results["loss"])
    with pytest.raises(FewShotError, match="was trained on 6"):
        evaluate_model(out, split="all")


def test_another_folder_is_scored_on_all_of_its_classes(run, tmp_path):
    score = evaluate_model(run[0], dataset=write_photos(tmp_path, [3] * 4, seed=1), episodes=4)
    assert [score[key] for key in ("split", "ways", "queries")] == ["all", 4, 2]


def test_a_pretrained_backbone_asks_for_a_data_set(run):
    model = load_model(run[0])
    backbone = type(model.card.backbone)("resnet18")
    with pytest.raises(FewShotError, match="no data set of its own"):
        evaluate_model(model._replace(card=Card("proto", model.card.options, backbone)))


def test_a_card_with_a_damaged_split_is_refused(run):
    header = load_model(run[0]).card.to_json()
    with pytest.raises(FewShotError, match="class_split"):
        Card.from_json(header | {"class_split": {"train": ["a"]}}, "file")
    del header["class_split"]
    assert Card.from_json(header, "file").class_split == {}


@pytest.mark.parametrize("method", TRAINED)
def test_every_method_resumes_exactly_after_the_data_moves(photos, tmp_path, monkeypatch, method):
    settings = QUICK | {"method": method, "meta_batch_size": 2}
    train(dataset=photos, out=tmp_path / "whole", **settings | {"epochs": 2})
    train(dataset=photos, out=tmp_path / "halves", **settings)
    shutil.copytree(photos, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    results = train(dataset="moved", out="halves", resume=True, epochs=2, report=False)
    assert results["dataset"] == str(tmp_path / "moved")
    assert bits(tmp_path / "halves") == bits(tmp_path / "whole")


def test_seeds_share_one_split(photos, tmp_path):
    for resume in False, True:
        train(dataset=photos, out=tmp_path, seeds=[1, 2], resume=resume, **QUICK)
    first, second = (load_model(tmp_path / f"seed-{seed}").card for seed in (1, 2))
    assert first.class_split == second.class_split


def test_photos_are_augmented_alike_on_any_number_of_ranks_and_on_a_gpu(photos, monkeypatch):
    classes = load_splits(photos, settings=ImageSettings("photo", 16, 3)).part("train")

    def queries(rank=0, size=1, **changes):
        options = TrainOptions(k_train=3, q_train=2, meta_batch_size=2, **changes)
        loader = episodes.TrainingEpisodes(classes, options, SimpleNamespace(rank=rank, size=size))
        loader.on_epoch_begin(1, {})
        steps = iter(loader)
        return np.stack([next(steps).query.numpy() for _ in range(2)])

    whole = queries()
    assert not np.allclose(whole, queries(augment=False), atol=0.01)
    assert (queries(rank=1, size=2) == whole[:, 1:]).all()
    monkeypatch.setattr(episodes, "on_gpu", lambda: True)
    assert (queries() == whole).all()


def test_the_baseline_pretrains_on_every_class_and_is_calibrated(photos, tmp_path):
    longer = {"method": "baseline", "epochs": 3, "episodes_per_epoch": 8, "augment": False}
    longer |= {"lr": 0.01}  # The usual rate is too high for so narrow a network.
    train(dataset=photos, out=tmp_path, **QUICK | longer)
    log, model = read_log(tmp_path), load_model(tmp_path)
    assert log[-1]["loss"] < log[0]["loss"] / 2
    assert model.learner.class_weights.shape[0] == 6 and model.learner.calibration.item() < 1
    with pytest.raises(FewShotError, match="--take-turns"):
        train(dataset=photos, out=tmp_path / "no", take_turns=True, **QUICK | longer)


@pytest.mark.parametrize("method", ["maml", "fedsnet", "baseline"])
def test_a_frozen_backbone_sees_each_image_once(photos, run, tmp_path, monkeypatch, method):
    settings = QUICK | {"method": method, "init": run[0], "freeze": True, "meta_batch_size": 2}
    seen, original = [], Conv4.feature_map
    monkeypatch.setattr(
        Conv4, "feature_map", lambda net, x: seen.append(len(x)) or original(net, x)
    )
    train(dataset=photos, out=tmp_path / "once", **settings | {"epochs": 3})
    assert 0 < sum(seen) <= 48 + 12  # The card's threshold takes the validation images again.
    before, after = (load_model(at).learner.weights() for at in (run[0], tmp_path / "once"))
    assert all((after[name] == array).all() for name, array in before.items())

    monkeypatch.setattr(METHODS[method].build, "trains_on_features", False)
    train(dataset=photos, out=tmp_path / "anew", augment=False, **settings | {"epochs": 3})
    assert sum(seen) > 200
    for once, anew in zip(read_log(tmp_path / "once"), read_log(tmp_path / "anew"), strict=True):
        assert once == pytest.approx(anew, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"freeze": True}, "no weights left to learn"),
        ({"method": "fedsnet", "image_size": 16}, "at least 2×2"),
        ({"backbone": "dinov2-small"}, "patches of 14×14"),
    ],
)
def test_a_pair_that_cannot_work_is_refused_before_the_data_is_read(tmp_path, given, reason):
    with pytest.raises(FewShotError, match=reason):
        usual = {name: x for name, x in QUICK.items() if name != "width"}
        train(dataset=tmp_path, out=tmp_path / "run", **usual | given)


def test_recipes_suit_photos_and_pretrained_backbones():
    tuned = new_plan({"recipe": "tuned"}, photos=True).training
    assert not any(getattr(tuned, name) for name in episodes.FOR_DRAWINGS) and tuned.take_turns
    for method in TRAINED:
        for backbone in "resnet18", "dinov2-small":
            plan = new_plan({"method": method, "backbone": backbone}, photos=True)
            assert plan.training.lr < 1e-4
            require_room(plan, 224)
    large = {"backbone": "dinov2-small", "k_train": 50}
    require_room(new_plan(large | {"freeze": True}), 224)
    with pytest.raises(FewShotError, match="past the limit"):
        require_room(new_plan(large), 224)


def test_eval_leaves_one_example_out(photos, run, capsys):
    command = [str(run[0]), "--support", str(photos)]
    assert eval_main([*command, "--json"]) == 0
    score = json.loads(capsys.readouterr().out)
    assert (score["scored"] + score["copies"], score["ways"]) == (48, 13) and score[
        "accuracy"
    ] > 0.5
    assert eval_main(command) == 0 and "Leave-one-out accuracy" in capsys.readouterr().out
    assert eval_main([*command, "--episodes", "5"]) == 2 and "--episodes" in capsys.readouterr().err
    assert eval_main([str(run[0]), "--invert"]) == 2


def test_a_run_keeps_how_its_table_and_images_are_read(photos, tmp_path):
    rows = [f"{file},类{file.parent.name}\n" for file in photos.glob("*/*")]
    (table := tmp_path / "labels.csv").write_text("path,label\n" + "".join(rows), "gbk")
    out = tmp_path / "run"
    result = train(dataset=table, out=out, encoding="gbk", bit_depth=12, **QUICK)
    card = load_model(out).card
    assert card.images == ImageSettings.imagenet(32, bit_depth=12, draft=True)
    assert all(name.startswith("类") for name in card.class_split["train"])
    assert evaluate_model(out, episodes=4)["ways"] == result["settings"]["k_test"]
    assert train(out=out, resume=True, epochs=2, verbose=False)["settings"]["epochs"] == 2
