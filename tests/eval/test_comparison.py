"""Unequal queries, each episode's score, and models compared on the same episodes."""

import csv
import json
import shutil

import numpy as np
import pytest

from few_shot import FewShotError
from few_shot.checkpoints import load_model
from few_shot.checkpoints.published import published_models
from few_shot.core.drawing import EpisodeDrawer, EpisodeShape
from few_shot.core.features import Features
from few_shot.core.registry import METHODS
from few_shot.eval import compare_models, evaluate_model
from few_shot.eval.__main__ import main
from few_shot.eval.tables import comparison_table
from few_shot.eval.trial import new_trial

SMALL = {"dataset": "glyphs", "episodes": 6, "k_test": 12, "q_test": 2}
FLAGS = ["--dataset", "glyphs", "--episodes", "2"]


def test_unequal_queries_follow_the_dirichlet_and_keep_their_classes():
    drawer = EpisodeDrawer([100] * 8, EpisodeShape(2, 5, 15))
    images, ways = drawer.draw_unequal(np.random.default_rng(0), 2000, 2.0)
    assert images.shape == (2000, 85) and all(len(set(row)) == 85 for row in images)
    classes = images // 100
    np.testing.assert_array_equal(classes[:, 10:], np.take_along_axis(classes, 2 * ways, 1))
    shares = (ways[..., None] == np.arange(5)).mean(1)
    np.testing.assert_allclose(shares.mean(0), 0.2, atol=0.01)
    np.testing.assert_allclose(shares.var(0), 0.2 * 0.8 / 11, rtol=0.12)


def test_classes_too_small_for_unequal_queries_are_refused():
    with pytest.raises(FewShotError, match="more than the 19 images"):
        evaluate_model("proto-omniglot", dataset="glyphs", q_test=15, dirichlet=2.0)


def test_unequal_queries_are_scored_by_their_own_classes_and_hurt_ptmap(tmp_path):
    settings = {"dataset": "glyphs", "episodes": 100, "q_test": 3, "dirichlet": 1.0}
    plain, balanced = compare_models(["proto-omniglot"], ["ptmap"], **settings)
    assert plain["accuracy"] > 0.95 and plain["loss"] < 0.3 and plain["dirichlet"] == 1
    assert balanced["difference"] + balanced["difference_ci95"] < 0


def test_rows_equal_single_evaluations_and_differences_are_paired(tmp_path):
    models, table = ["proto-omniglot", "matching-omniglot"], tmp_path / "episodes.csv"
    rows = compare_models(models, ["tim:alpha=5,tuning-steps=3"], per_episode=table, **SMALL)
    alone = evaluate_model(load_model(models[1], "tim", alpha=5.0, tuning_steps=3), **SMALL)
    assert rows[3] == pytest.approx(rows[3] | alone)
    with table.open(encoding="utf-8-sig") as file:
        lines = list(csv.DictReader(file))
    assert [line["model"] for line in lines[::6]] == [row["name"] for row in rows]
    scores = np.array([line["accuracy"] for line in lines], float).reshape(4, 6)
    gains = scores - scores[0]
    assert gains.any()
    assert [row["difference"] for row in rows] == pytest.approx(gains.mean(1))
    assert [row["difference_ci95"] for row in rows] == pytest.approx(
        2.5705818 * gains.std(1, ddof=1) / 6**0.5  # Student's t, for six episodes
    )


def test_features_are_lent_only_to_a_head_that_takes_the_same():
    trial = new_trial(load_model("proto-omniglot"), SMALL, None)
    features = Features(trial.model.learner, trial.classes)
    assert features.lent_to(load_model("proto-omniglot", "tim").learner)
    assert not features.lent_to(load_model("proto-omniglot", views=4).learner)


def test_the_first_model_sets_the_protocol_for_all(capsys):
    assert main(["maml-omniglot", "proto-omniglot", *FLAGS, "--json"]) == 0
    assert [row["queries"] for row in json.loads(capsys.readouterr().out)] == [1, 1]


@pytest.mark.parametrize(
    ("form", "cell"),
    [("text", "a_b&c|d "), ("markdown", r"| a\_b\&c\|d |"), ("latex", r"a\_b\&c\textbar{}d &")],
)
def test_a_name_stays_text_in_a_table(form, cell, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(published_models()["proto-omniglot"], "a_b&c|d")
    assert main(["proto-omniglot", "a_b&c|d", *FLAGS, "--format", form]) == 0
    output = capsys.readouterr().out
    assert cell in output and "+0.00" in output and "2 episodes" in output


@pytest.mark.parametrize(
    ("paths", "shown"),
    [(["/me/birds", "/me/cats"], "birds"), (["/me/a/set", "/me/b/set"], "a/set")],
)
def test_latex_has_true_minus_signs_and_no_more_of_a_path_than_is_needed(paths, shown):
    pair = compare_models(["proto-omniglot", "proto-omniglot"], **SMALL)
    rows = [row | {"dataset": path, "difference": -0.01} for path in paths for row in pair]
    table = comparison_table(rows, "latex")
    assert "$-$1.00" in table and f"-shot, {shown}, " in table
    assert f"& {shown} 1-shot" in table and "/me" not in table


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["nothing"], "nothing does not exist"),
        (["--heads", "tin"], "tin"),
        (["--heads", "tim:rounds=3"], "--rounds belongs to"),
        (["--heads", "tim", "--report", "a.html"], "--report"),
        (["--per-episode", "model.safetensors"], "ends in .csv"),
        (["--heads", "tim", "--support", "."], "--heads"),
    ],
)
def test_a_bad_comparison_is_refused(words, cause, capsys):
    assert main(["proto-omniglot", *words, *FLAGS[: 4 * ("--support" not in words)]]) == 2
    assert cause in capsys.readouterr().err


def test_a_registered_class_stands_for_a_head():
    rows = compare_models(["proto-omniglot"], [METHODS["simpleshot"].build], **SMALL)
    assert rows[1]["name"] == "proto-omniglot + simpleshot"
