"""The settings that the tuned recipe is made of."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from few_shot import FewShotError
from few_shot.callbacks import Callback
from few_shot.checkpoints import Card, load_model, new_model, save_model
from few_shot.checkpoints.model import read_model_file
from few_shot.core.episode import Episode
from few_shot.core.registry import METHODS
from few_shot.datasets.catalogue import load_splits
from few_shot.datasets.class_set import ClassSet
from few_shot.eval import evaluate_model
from few_shot.images.preparing import ImageSettings
from few_shot.methods import BackboneOptions, ProtoOptions
from few_shot.train import train
from few_shot.train.episodes import AlphabetDrawer, TrainingEpisodes
from few_shot.train.flags import TrainOptions
from few_shot.train.optimiser import new_optimiser
from few_shot.train.plan import new_plan
from few_shot.train.ranks import Ranks
from few_shot.train.steps import loss_in_turns
from tests.methods import TRAINED
from tests.train.tiny import TINY, bits

ONE_STEP = TINY | {"epochs": 1, "episodes_per_epoch": 1}
CARD = Card("proto", ProtoOptions(), BackboneOptions(width=4))


def alphabets(sizes, settings=None):
    """Two images of each character, whose left edge holds the alphabet's number, from 1."""
    settings = settings or ImageSettings(size=16)
    names = [f"{group}/{each}" for group, size in enumerate(sizes) for each in range(size)]
    pixels = np.zeros((2 * len(names), *settings.shape), np.uint8)
    pixels[..., 0] = np.repeat(np.arange(len(sizes)) + 1, 2 * np.array(sizes))[:, None, None]
    return ClassSet.from_names(pixels, [2] * len(names), names, settings)


def test_dotted_ways_repeat_the_first_ones_with_more_and_more_ink():
    settings = {"k_train": 9, "n_train": 1, "q_train": 1, "dotted": 2, "episodes_per_epoch": 20}
    classes = alphabets([1] * 9, ImageSettings(size=48))
    classes.pixels[..., 1:] = 255
    episodes = TrainingEpisodes(classes, TrainOptions(**settings), Ranks())
    episodes.on_epoch_begin(1, {})
    images = np.concatenate([x.numpy() for each in episodes for x in (each.support, each.query)])
    marks, ink = images[:, :, 0, 0, 0], (1 - images[..., 1:]).sum((2, 3, 4)).mean(0)
    np.testing.assert_array_equal(marks[:, 3:], marks[:, :2].repeat(3, 1))
    assert not ink[:3].any()
    np.testing.assert_allclose(ink[3:] / ink[3], [1, 2, 3] * 2, rtol=0.3)
    with pytest.raises(FewShotError, match="raise --k-train"):
        TrainingEpisodes(classes, TrainOptions(**settings | {"dotted": 3}), Ranks())


def supports(classes, epoch=1, **settings):
    """An epoch's examples [steps,K,C,H,W]."""
    options = TrainOptions(**{"k_train": 4, "q_train": 1, "episodes_per_epoch": 8, **settings})
    episodes = TrainingEpisodes(classes, options, Ranks())
    episodes.on_epoch_begin(epoch, {})
    return np.concatenate([episode.support.numpy() for episode in episodes])


def test_the_image_size_travels_with_the_model(tmp_path):
    results = train(out=tmp_path, image_size=32, **ONE_STEP)
    model = load_model(tmp_path)
    assert model.card.images.size == 32 and model.learner.encoder.num_features == 4 * 2 * 2
    assert evaluate_model(tmp_path, episodes=3)["loss"] == results["loss"]


def test_init_takes_the_backbone_and_the_classes_it_has_seen_and_is_read_once(tmp_path):
    source, out = tmp_path / "source.safetensors", tmp_path / "run"
    save_model(new_model(replace(CARD, trained_on=("elsewhere",)), seed=5), source)
    train(out=out, init=str(source), method="matching", learn_scale=True, lr=0, **ONE_STEP)
    ours, theirs = read_model_file(out / "last.safetensors"), read_model_file(source).weights
    assert all(
        (ours.weights[name] == x).all() for name, x in theirs.items() if "running" not in name
    )
    assert "elsewhere" in ours.card.trained_on and len(ours.card.trained_on) > 1
    source.unlink()
    assert train(out=out, resume=True, epochs=2, report=False)["epochs"] == 2


@pytest.mark.parametrize(
    ("given", "flags"),
    [({}, ["--image-size 32 --distance cosine"]), ({"image_size": 16, "distance": "cosine"}, [])],
)
def test_init_names_the_settings_that_a_default_changes(tmp_path, caplog, given, flags):
    options = METHODS.options_for("proto", {"distance": "cosine"})
    card = replace(CARD, options=options, images=ImageSettings(size=32))
    save_model(new_model(card), source := tmp_path / "source.safetensors")
    train(out=tmp_path / "run", init=str(source), **ONE_STEP | given)
    assert re.findall("was trained with `(.*)`", caplog.text) == flags


@pytest.mark.parametrize(
    ("part", "width", "message"),
    [
        ("val", 4, "trained on 1 of this run's validation classes"),
        ("test", 4, "trained on 1 of this run's test classes"),
        ("train", 8, "has `--backbone conv4 --width 8 --norm batch` for 1-channel"),
    ],
)
def test_init_refuses_a_model_that_has_seen_too_much_or_does_not_fit(
    tmp_path, part, width, message
):
    seen = load_splits("glyphs").part(part).origins[-1:]
    card = replace(CARD, trained_on=seen, backbone=BackboneOptions(width=width))
    save_model(new_model(card), tmp_path / "source.safetensors")
    with pytest.raises(FewShotError, match=message):
        train(out=tmp_path / "run", init=str(tmp_path / "source.safetensors"), **ONE_STEP)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("shots", "queries"), [(1, 2), (2, 1)])
def test_taking_turns_is_the_mean_over_the_episodes_that_the_turns_make(shots, queries):
    learner = new_model(replace(CARD, images=ImageSettings(size=16)), 0, "float64").learner
    images = np.random.default_rng(0).random((2, 4, 3, 1, 16, 16))  # [T,K,n+q,C,H,W]

    def episode(turn):
        parts = np.split(np.roll(images, -turn, axis=2), [shots], axis=2)
        batch = np.concatenate([part.reshape(2, -1, 1, 16, 16) for part in parts], axis=1)
        return Episode.from_batch(batch, shots, 4, queries)

    loss, logits = loss_in_turns(learner, episode(0))
    losses = [learner.loss(episode(turn))[0].item() for turn in range(3)]
    assert loss.item() == pytest.approx(np.mean(losses), abs=1e-9) and np.ptp(losses) > 1e-3
    assert np.allclose(logits.numpy(), learner(episode(0)).numpy(), atol=1e-9)


def test_distortions_follow_the_seed_and_the_epoch_and_grow_with_their_strength():
    classes = load_splits("glyphs").part("val")
    plain, weak, strong = (supports(classes, distortion=x) for x in (0, 0.1, 1.0))
    assert 0 < np.abs(weak - plain).mean() < np.abs(strong - plain).mean() / 2
    assert strong.min() >= 0 and strong.max() <= 1
    assert (supports(classes, distortion=1.0) == strong).all()
    for other in {"epoch": 2}, {"seed": 1}:
        assert (supports(classes, distortion=1.0, **other) != strong).any()


def test_mirrors_are_classes_of_their_own():
    classes = alphabets([1, 1])
    edges = np.rint(255 * supports(classes, mirrors=True)[:, :, 0, 0][..., [0, -1]])
    assert all(sorted(episode) == [[0, 1], [0, 2], [1, 0], [2, 0]] for episode in edges.tolist())
    with pytest.raises(FewShotError, match="only 2 classes"):
        supports(classes)


def test_alphabet_ways_takes_that_many_classes_from_each_alphabet():
    classes = alphabets([4] * 5)

    def shares(**settings):
        numbers = supports(classes, **settings)[:, :, 0, 0, 0]
        return {count for episode in numbers for count in Counter(episode.tolist()).values()}

    assert shares(alphabet_ways=2) == {2} and shares(alphabet_ways=4) == {4} and 1 in shares()
    with pytest.raises(FewShotError, match="at most 5 ways"):
        supports(classes, alphabet_ways=1, k_train=6)


def test_a_turned_alphabet_is_another_alphabet():
    classes, rng = alphabets([3]).with_rotations(), np.random.default_rng(0)
    for _ in range(10):
        names = [classes.names[index] for index in AlphabetDrawer(classes, 3).draw(rng, 3)]
        assert len(set(names)) == 3 and len({name.partition("@")[2] for name in names}) == 1


@pytest.mark.parametrize("setting", [{"mirrors": True}, {"alphabet_ways": 2}, {"distortion": 1.0}])
def test_what_is_for_drawings_refuses_photos(setting):
    with pytest.raises(FewShotError, match="is for drawings"):
        supports(alphabets([4], ImageSettings("photo", 16, 3)), **setting)


def test_weight_decay_shrinks_matrices_only():
    learner = new_model(CARD).learner
    before = learner.weights()
    sum(0 * weight.sum() for weight in learner.parameters()).backward()
    new_optimiser(learner, TrainOptions(lr=0.1, weight_decay=0.5)).step()
    for name, array in learner.weights().items():
        assert np.allclose(array, before[name] * (0.95 if array.ndim > 1 else 1))


@pytest.mark.parametrize("method", TRAINED)
def test_the_tuned_recipe_reaches_the_plan_and_flags_override_it(method):
    values = new_plan({"method": method, "recipe": "tuned", "epochs": 7}).values()
    assert (METHODS[method].build.recipes["tuned"] | {"epochs": 7}).items() <= values.items()


def test_a_tuned_run_resumes_to_the_same_bits(tmp_path):
    class Stop(Callback):
        def on_epoch_begin(self, epoch, logs):
            if epoch == 2:
                raise KeyboardInterrupt

    settings = TINY | {"recipe": "tuned", "epochs": 2}
    train(out=tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path / "parts", callbacks=[Stop()], **settings)
    train(out=tmp_path / "parts", resume=True, report=False)
    assert bits(tmp_path / "parts") == bits(tmp_path / "whole")


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"method": "maml", "take_turns": True}, "compare features"), ({"image_size": 8}, "16")],
)
def test_settings_that_the_model_cannot_take_are_refused(tmp_path, changes, message):
    with pytest.raises(FewShotError, match=message):
        train(out=tmp_path / "run", **ONE_STEP | changes)
