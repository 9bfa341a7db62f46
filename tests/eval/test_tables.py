"""A paper's table: seeds, columns, the uneven protocols, and plug-ins with losses of their own."""

import csv
import json
import re

import numpy as np
import pytest

from few_shot import Classifier, FewShotError, cli
from few_shot.core import features
from few_shot.datasets import draw_glyph, load_splits
from few_shot.eval import compare_models, evaluate_model, seeds, tasks
from tests.backbones.conftest import small, small_checkpoints  # noqa: F401
from tests.backbones.test_photos import paint, read  # noqa: F401
from tests.pages import ROOT
from tests.predict.conftest import command  # noqa: F401

QUICK = "--dataset glyphs --width 8 --k-train 5 --epochs 1 --episodes-per-epoch 3 --report False "
QUICK += "--val-episodes 2 --test-episodes 2 --seeds 0 1 2"


def test_an_auxiliary_loss_goes_from_one_file_to_a_table_over_seeds(command, tmp_path):  # noqa: F811
    plugin, ours, plain = (
        f"--plugin={ROOT}/examples/auxiliary_loss.py",
        tmp_path / "g",
        tmp_path / "p",
    )
    words = "train", plugin, *QUICK.split()
    assert command(*words, "--method", "global", "--callback", "weight-size", "--out", ours)[0] == 0
    assert command(*words, "--out", plain)[0] == 0
    (log,) = csv.DictReader((ours / "seed-1/log.csv").read_text().splitlines())
    parts = float(log["loss_episode"]), float(log["loss_global"])
    assert float(log["loss"]) == pytest.approx(sum(parts)) and min(parts) > 0 < float(
        log["weight_size"]
    )
    assert "no callback 'x'" in command(*words, "--callback", "x", "--out", tmp_path / "x")[2]

    words = "eval", plain, ours, plugin, "--shots", 1, 5, "--episodes", 40
    rows = json.loads(command(*words, "--json")[1])
    assert [(x["name"], x["shots"], x["seeds"]) for x in rows] == [
        (str(name), shots, 3) for shots in (1, 5) for name in (plain, ours)
    ]
    each = [
        evaluate_model(x, n_test=5, episodes=40)["accuracy"] for x in sorted(ours.glob("seed-*"))
    ]
    assert (rows[3]["accuracy"], rows[3]["deviation"]) == pytest.approx(
        (np.mean(each), np.std(each, ddof=1))
    )
    table = command(*words, "--format", "latex")[1]
    assert "{lrrrrrl}" in table and len(re.findall(r"& 3 & .*\(sd .*\(sd ", table)) == 2
    assert "(one run)" in command("eval", plain / "seed-0", plain / "seed-1", "--episodes", 5)[1]

    assert rows[3]["seed_accuracies"] == pytest.approx(each)
    assert json.loads((ours / "seeds.json").read_text())["settings"]["train_classes"] == 1600

    assert command("train", plugin, "--out", ours / "seed-1", "--resume", "--epochs", 2)[0] == 0
    assert float(
        [*csv.DictReader((ours / "seed-1/log.csv").read_text().splitlines())][1]["weight_size"]
    )
    assert "--epochs is 1 and 2" in command(*words)[2]


@pytest.mark.parametrize(
    ("result", "message"),
    [("loss", "must return a pair"), ("{'wide': logits}, logits", "part 'wide' of the loss")],
)
def test_a_loss_of_the_wrong_form_is_named(result, message, command, tmp_path):  # noqa: F811
    (plugin := tmp_path / f"slip{len(result)}.py").write_text(
        "from few_shot import register_method\n"
        "from few_shot.methods.proto import ProtoNet, ProtoOptions\n"
        f"@register_method('{plugin.stem}', options=ProtoOptions)\n"
        "class Slip(ProtoNet):\n"
        "    def loss(self, episode):\n"
        "        loss, logits = super().loss(episode)\n"
        f"        return {result}\n"
    )
    words = "train", "--plugin", plugin, "--method", plugin.stem, *QUICK.split()
    assert message in command(*words, "--out", tmp_path / "run")[2]


@pytest.mark.parametrize("counts", [(3, 3), (2, 5), (4, 1)])
def test_two_sets_of_seeds_of_one_method_seldom_differ(counts):
    random, alarms = np.random.default_rng(0), 0
    for _ in range(1000):
        hardness = random.normal(0.6, 0.1, 200)
        one, other = (
            hardness + random.normal(0, 0.03, (x, 1)) + random.normal(0, 0.05, (x, 200))
            for x in counts
        )
        alarms += abs(one.mean() - other.mean()) > seeds.interval_between(one, other)
    assert 20 < alarms < 80


def test_varying_episodes_keep_meta_datasets_bounds():
    classes = load_splits("glyphs").part("test")
    drawn = [*tasks.varying_tasks(classes, 200, np.random.default_rng(0))]
    shots = [np.unique(classes.labels[x.support], return_counts=True) for x in drawn]
    assert {len(x.classes) for x in drawn} >= {5, 50} and any(np.ptp(x) > 3 for _, x in shots)
    for task, (shown, _) in zip(drawn, shots, strict=True):
        assert 5 <= len(task.classes) <= 50 and len(task.support) <= 500
        assert (shown == task.classes).all() and not {*task.support} & {*task.queries}
        assert np.ptp(np.unique(classes.labels[task.queries], return_counts=True)[1]) == 0
    score = evaluate_model("proto-omniglot", dataset="glyphs", protocol="varying", episodes=5)
    assert score["ways"] is None and score["accuracy"] > 0.9


def test_all_classes_draws_from_train_and_asks_all_of_test(tmp_path, monkeypatch):
    for character in range(6):
        for hand in range(4 + character):
            # The test images of the last class are of the first, and so are always wrong.
            part, drawn = ("train", character) if hand < 4 else ("test", character % 5)
            (file := tmp_path / f"{part}/{character}/{hand}.png").parent.mkdir(
                parents=True, exist_ok=True
            )
            draw_glyph(drawn, hand + 20 * character).save(file)
    sizes, embed = [], features._features
    monkeypatch.setattr(features, "_features", lambda *x: sizes.append(len(x[1])) or embed(*x))
    rows = compare_models(
        ["proto-omniglot"], datasets=[tmp_path], shots=[4, 2], protocol="all-classes"
    )
    assert [(x["ways"], x["shots"], x["queries"]) for x in rows] == [(6, 4, 15), (6, 2, 15)]
    assert rows[0]["accuracy"] == pytest.approx(10 / 15) and sum(x for x in sizes if x > 1) == 39
    with pytest.raises(FewShotError, match="too few for 8 shots"):
        compare_models(["proto-omniglot"], dataset=tmp_path, protocol="all-classes")


def test_tip_adapter_reads_the_names(read, tmp_path):  # noqa: F811
    cli.load_plugin(str(ROOT / "examples/tip_adapter.py"))
    classifier = Classifier("photos", method="tip-adapter").fit(paint(tmp_path))
    keys = features.unit(np.stack([x.features[:64] for x in classifier.examples_]))
    names = classifier.gallery_.name_vectors(classifier.classes_.tolist())
    logits = 100 * keys @ names.T + np.exp(5.5 * (keys @ keys.T - 1)) @ np.eye(3).repeat(2, 0)
    shares = np.exp(logits - logits.max(1, keepdims=True))
    state = features.adapt(learner := classifier.model.learner, keys, np.eye(3).repeat(2, 0), names)
    assert len(read) == 3
    np.testing.assert_allclose(
        features.answers(learner, state, keys), shares / shares.sum(1)[:, None], atol=1e-4
    )
    assert evaluate_model(classifier.model, dataset=tmp_path, episodes=2)["ways"] == 3
