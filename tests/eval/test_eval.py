import dataclasses
import json

import numpy as np
import paddle
import pytest

from few_shot import FewShotError
from few_shot.checkpoints import Card, new_model, save_model
from few_shot.core import Episode
from few_shot.core.drawing import EpisodeDrawer, EpisodeShape
from few_shot.core.features import Features
from few_shot.core.registry import METHODS
from few_shot.core.scoring import score_episodes
from few_shot.datasets import load_splits
from few_shot.eval import evaluate_model
from few_shot.eval.__main__ import main
from few_shot.eval.protocol import EvalOptions
from few_shot.eval.trial import Trial
from few_shot.methods import BackboneOptions
from few_shot.metrics import half_width_95


def untrained(method="proto", dtype="float32", card=None, **options):
    fields = {"dataset": "glyphs", "split": "standard", **(card or {})}
    backbone = BackboneOptions(width=4)
    return new_model(
        Card(method, METHODS.options_for(method, options), backbone, **fields), 0, dtype
    )


@pytest.fixture(scope="module")
def classes():
    return load_splits("glyphs").part("test", rotate=False)


@pytest.fixture
def model_file(tmp_path):
    def save(*arguments, **more):
        save_model(untrained(*arguments, **more), tmp_path / "model.safetensors")
        return str(tmp_path / "model.safetensors")

    return save


@pytest.mark.parametrize(
    ("method", "options"),
    [("proto", {"temperature": 1e-3}), ("matching", {"fce": True}), ("maml", {"k": 3})],
)
def test_batched_scores_equal_those_of_single_episodes(classes, monkeypatch, method, options):
    monkeypatch.setattr("few_shot.core.features._PIXELS_A_BATCH", 25 * 28 * 28)
    monkeypatch.setattr("few_shot.core.scoring._FEATURES_A_BATCH", 200)
    learner, shape = untrained(method, "float64", **options).learner, EpisodeShape(2, 3, 2)
    episodes = EpisodeDrawer(classes.counts, shape).draw(np.random.default_rng(0), 5)
    before = learner.weights()
    scores = score_episodes(Features(learner, classes), episodes, shape)
    assert learner.training
    assert all(np.array_equal(x, before[name]) for name, x in learner.weights().items())

    learner.eval()
    for index, indices in enumerate(episodes):
        episode = Episode.from_batch(classes.images(indices), 2, 3, 2)
        logits, labels = learner(episode)[0], episode.query_labels[0]
        loss = paddle.nn.functional.cross_entropy(logits, labels).item()
        assert scores.losses[index] == pytest.approx(loss, rel=1e-9)
        assert scores.accuracies[index] == (logits.argmax(-1) == labels).numpy().mean()


def test_each_image_is_embedded_once(classes):
    learner, shape = untrained().learner, EpisodeShape(1, 5, 5)
    few = classes.select(range(6))
    embedded = []
    learner.encoder.register_forward_pre_hook(lambda _, inputs: embedded.append(len(inputs[0])))
    episodes = EpisodeDrawer(few.counts, shape).draw(np.random.default_rng(0), 200)
    score_episodes(Features(learner, few), episodes, shape)
    assert sum(embedded) == 6 * 20


def test_features_past_the_limit_of_memory_are_computed_again(classes, monkeypatch):
    learner, shape = untrained().learner, EpisodeShape(1, 5, 5)
    episodes = EpisodeDrawer(classes.counts, shape).draw(np.random.default_rng(0), 3)
    expected = score_episodes(Features(learner, classes), episodes, shape).query_losses
    monkeypatch.setattr("few_shot.core.features._MOST_BYTES_KEPT", 1)
    found = score_episodes(Features(learner, classes, batch=40), episodes, shape).query_losses
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_the_command_prints_the_whole_protocol(model_file, capsys):
    words = [model_file(), "--episodes", "4", "--seed", "3", "--n-test", "2", "--part", "val"]
    assert main([*words, "--json"]) == 0
    score = json.loads(capsys.readouterr().out)
    protocol = {"dataset": "glyphs", "split": "standard", "part": "val", "ways": 5, "shots": 2}
    protocol |= {"queries": 5, "episodes": 4, "seed": 3, "transductive": False}
    assert protocol.items() <= score.items()
    assert main(words) == 0
    assert capsys.readouterr().out.splitlines() == [
        f"5-way 2-shot accuracy: {score['accuracy']:.2%} +/- {score['ci95']:.2%} (95% interval)",
        "Protocol: glyphs, standard split, val classes, 5 queries a class, 4 episodes, seed 3, "
        "inductive",
    ]


def test_the_seed_fixes_the_episodes():
    model = untrained(temperature=1e-3)
    first, again, other = (evaluate_model(model, episodes=3, seed=s)["loss"] for s in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(("more", "transductive"), [([], True), (["--inductive"], False)])
def test_a_head_sets_the_defaults(model_file, capsys, more, transductive):
    assert main([model_file("maml", k=3), "--episodes", "2", "--json", *more]) == 0
    score = json.loads(capsys.readouterr().out)
    assert (score["ways"], score["queries"], score["transductive"]) == (3, 1, transductive)


def test_the_hard_protocol_keeps_to_one_alphabet_and_two_drawers(classes, monkeypatch):
    trials = []
    monkeypatch.setattr(Trial, "run", lambda trial, progress: trials.append(trial))
    monkeypatch.setattr(Trial, "summary", lambda trial, scores: {})
    evaluate_model(untrained(), within_alphabet=True, episodes=30)
    (trial,) = trials
    assert trial.classes.names == classes.names and trial.episodes.shape == (30, 40)
    for indices in trial.episodes:
        labels = classes.labels[indices]
        drawers = indices - classes.starts[labels]
        assert len({classes.groups[label] for label in labels}) == 1
        assert len(set(drawers[:20])) == len(set(drawers[20:])) == 1
        assert drawers[0] != drawers[20]


def test_the_hard_protocol_needs_alphabets(classes):
    loose = dataclasses.replace(classes, groups=[""] * len(classes))
    with pytest.raises(FewShotError, match="no alphabets"):
        Trial(untrained(), loose, EvalOptions(within_alphabet=True))


def test_the_models_own_split_is_the_default_and_the_other_is_refused(omniglot_data):
    seen = load_splits("omniglot", "vinyals").part("train", rotate=False).origins
    model = untrained(card={"dataset": "omniglot", "split": "vinyals", "trained_on": seen})
    assert evaluate_model(model, episodes=1)["split"] == "vinyals"
    assert evaluate_model(model, dataset="glyphs", episodes=1)["split"] == "standard"
    with pytest.raises(FewShotError, match=r"was trained on .* --split vinyals"):
        evaluate_model(model, split="standard")


def test_one_class_that_was_trained_on_is_enough_to_refuse(classes):
    with pytest.raises(FewShotError, match=f"trained on 1 .* {classes.origins[7]}"):
        evaluate_model(untrained(card={"trained_on": (classes.origins[7],)}))


@pytest.mark.parametrize(
    ("method", "words", "message"),
    [
        ("proto", "--k-test 9000", "Lower --k-test"),
        ("proto", "--n-test 16 --q-test 5", "classes of 21 images"),
        ("proto", "--within-alphabet --k-test 99", "largest alphabet"),
        ("proto", "--episodes 0", "at least 1"),
        ("proto", "--episodes 999999999", "limit"),
        ("proto", "--order 2", "belongs to --method maml"),
        ("maml", "--k-test 20", "head for 5 classes"),
    ],
)
def test_bad_input_is_one_message(model_file, capsys, method, words, message):
    assert main([model_file(method), *words.split()]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out


def test_outputs_that_are_not_finite_get_no_score():
    model = untrained()
    model.learner.similarity = lambda x, y, *_: paddle.matmul(x, y, transpose_y=True) * float("nan")
    with pytest.raises(FewShotError, match="not finite"):
        evaluate_model(model, episodes=1)


def test_the_interval_is_a_half_width():
    assert half_width_95(np.array([0.0, 1.0] * 50)) == pytest.approx(1.96 * 0.5 / 99**0.5)
    assert half_width_95(np.array([1.0])) == 1
