import dataclasses
import json
from html.parser import HTMLParser

import numpy as np
import pytest

from few_shot.checkpoints import Card, new_model
from few_shot.core.drawing import EpisodeShape
from few_shot.core.scoring import Scores
from few_shot.datasets.class_set import ClassSet
from few_shot.eval.__main__ import main
from few_shot.eval.outputs import training_history
from few_shot.eval.protocol import EvalOptions
from few_shot.eval.trial import Trial
from few_shot.images.preparing import ImageSettings
from few_shot.methods import BackboneOptions, ProtoOptions
from few_shot.report.page import worst_mistakes
from few_shot.train import train
from tests.train.tiny import TINY, VARIANTS, bits, files


class Page(HTMLParser):
    def __init__(self, content):
        super().__init__()
        self.tags, self.images, self.text = set(), [], []
        self.feed(content.decode())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.images.append(dict(attributes))

    def handle_data(self, data):
        self.text.append(data)

    def charts(self):
        return [image["src"] for image in self.images if image["class"] == "chart"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(out=folder, **TINY | VARIANTS["maml"] | {"report": True, "epochs": 2})
    return folder


def noise(names, count, settings):
    shape = (len(names) * count, *settings.shape)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    return ClassSet.from_names(pixels, [count] * len(names), names, settings)


def test_a_run_writes_a_page_that_needs_nothing_else(run):
    page = Page((run / "report.html").read_bytes())
    results = json.loads((run / "results.json").read_text())
    assert f"{results['accuracy']:.2%} ± {results['ci95']:.2%}" in page.text
    assert {"Training", "Features", "Worst mistakes", "Taken for", "transductive"} <= {*page.text}
    assert len(page.charts()) == 3 and not page.tags & {"script", "link", "a"}
    assert all(image["src"].startswith("data:image/") for image in page.images)


def test_eval_writes_the_same_page_from_the_folder(run, tmp_path, capsys):
    target = tmp_path / "new" / "page.html"
    assert main([str(run), "--episodes", "3", "--report", str(target), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["episodes"] == 3
    assert target.read_bytes() == (run / "report.html").read_bytes()


def test_resuming_writes_a_missing_report_and_extending_drops_a_stale_one(tmp_path):
    train(out=tmp_path, **TINY | {"epochs": 1})
    before = bits(tmp_path)
    assert not (tmp_path / "report.html").exists()
    train(out=tmp_path, resume=True)
    assert (tmp_path / "report.html").exists() and bits(tmp_path) == before
    train(out=tmp_path, resume=True, epochs=2, report=False)
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("name", "message"), [("best.safetensors", "ends in .html"), ("log.csv/a.html", "Cannot write")]
)
def test_a_bad_target_is_refused_before_scoring(run, capsys, monkeypatch, name, message):
    monkeypatch.delattr(Trial, "run")
    before = files(run)
    assert main([str(run), "--report", str(run / name)]) == 2
    assert message in capsys.readouterr().err and files(run) == before


@pytest.mark.parametrize("notes", [{}, {"run": 1}, {"run": {"history": [{"epoch": "x"}]}}])
def test_a_model_without_a_history_has_no_curves(tmp_path, notes):
    assert training_history(Card("proto", ProtoOptions(), notes=notes), tmp_path) == ([], None)


@pytest.mark.parametrize("blank", [False, True])
def test_names_stay_text_and_tiny_or_blank_photos_will_do(blank):
    names = ['"><script>alert(1)</script>', "$\\frac{$ &amp; 汉字", "caf\udce9"]
    settings = ImageSettings("photo", 16, 3)
    classes = noise(names, 2, settings)
    if blank:
        classes = dataclasses.replace(classes, pixels=classes.pixels * 0)
    card = Card("proto", ProtoOptions("cosine"), BackboneOptions(width=4), settings, command="<i>")
    trial = Trial(new_model(card), classes, EvalOptions("<u>", k_test=3, q_test=1, episodes=1))
    page = Page(trial.page(trial.run(), [], None))
    assert {*names[:2], "caf?", "<i>", "ProtoNet on <u>"} <= {*page.text}
    assert not page.tags & {"script", "i", "u"} and len(page.charts()) == 1


def test_the_worst_mistakes_come_first_and_each_pair_of_classes_once():
    classes, shape = noise(["a", "b", "c"], 10, ImageSettings()), EpisodeShape(2, 2, 2)
    episodes = np.array([[0, 1, 10, 11, 2, 3, 12, 13], [24, 25, 4, 5, 26, 27, 6, 7]])
    predictions = np.array([[0, 1, 0, 1], [0, 0, 1, 0]])
    losses = -np.log([[0.01, 0.3, 0.2, 0.9], [0.9, 0.9, 0.9, 0.1]])
    scores = Scores(np.array([[0, 0, 1, 1]] * 2), predictions, losses, np.zeros(2), np.zeros(2))
    found = worst_mistakes(classes, episodes, shape, scores, most=5)
    assert [each[:3] for each in found] == [(7, 4, 24), (12, 10, 0)]
    assert [each.probability for each in found] == pytest.approx([0.1, 0.2])
    assert worst_mistakes(classes, episodes, shape, scores, most=1) == found[:1]
