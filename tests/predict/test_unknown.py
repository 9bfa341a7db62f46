"""Familiarity, its threshold, and the reasons for an answer."""

import json

import numpy as np
import pytest
from PIL import Image

from few_shot import FewShotError
from few_shot.checkpoints import load_model
from few_shot.checkpoints.packing import backbone_hash
from few_shot.checkpoints.published import pretrained_backbones, published_models
from few_shot.datasets import ImageSettings, draw_glyph
from few_shot.gallery.similarity import SimilarityScale, published_scales
from few_shot.predict import Classifier
from few_shot.predict.unknown import low_quantile
from few_shot.train import train
from tests.predict.samples import CLASSES, read_csv, save, small_model

BLANK = Image.new("L", (105, 105), 255)
KNOWN = [600, 601, 602, 603, 604]


def drawings(characters, hands):
    return [draw_glyph(character, hand) for hand in hands for character in characters]


def share_unknown(classifier, images):
    return np.mean(classifier.predict(images) == -1)


@pytest.mark.parametrize(("ways", "shots"), [(5, 5), (1, 5), (5, 1), (1, 1)])
def test_other_characters_are_unknown_and_known_ones_are_not(ways, shots):
    classifier = Classifier("proto-omniglot", unknown=True)
    classifier.fit(drawings(KNOWN[:ways], range(shots)), KNOWN[:ways] * shots)
    assert share_unknown(classifier, drawings(KNOWN[:ways], range(5, 5 + 30 // ways))) <= 0.1
    assert share_unknown(classifier, drawings(range(700, 730), [0])) >= 0.6
    assert classifier.familiarity(BLANK) == 0 and classifier.predict(BLANK) == -1


@pytest.mark.parametrize("count", [5, 30, 200])
@pytest.mark.parametrize("rate", [0.01, 0.05, 0.2])
def test_the_threshold_loses_about_the_rate(count, rate):
    scores = np.random.default_rng(0).normal(0.7, 0.06, (300, count + 200))
    lost = np.mean([row[count:] < low_quantile(row[:count], rate) for row in scores])
    assert lost < rate * 1.3
    assert lost > rate / 5 or count == 5  # From so few, it errs towards keeping images.


def test_copies_of_examples_do_not_raise_the_threshold():
    examples, classifier = drawings(KNOWN, range(2)), Classifier("proto-omniglot", unknown=True)
    threshold = classifier.fit(examples, KNOWN * 2).threshold_
    assert classifier.add(examples, KNOWN * 2).threshold_ == pytest.approx(threshold)


@pytest.mark.parametrize("shots", [1, 5])
def test_a_burst_of_each_example_does_not_make_known_images_foreign(shots, monkeypatch):
    monkeypatch.setattr(SimilarityScale, "of", lambda _: SimilarityScale())  # As with a checkpoint.
    examples = drawings(KNOWN, range(shots))
    examples += [each.rotate(1, fillcolor=255) for each in examples]
    classifier = Classifier("proto-omniglot").fit(examples, KNOWN * shots * 2)
    assert share_unknown(classifier, drawings(KNOWN, range(5, 15))) <= 0.04


def test_lone_examples_that_are_alike_raise_the_models_threshold():
    classifier = Classifier("proto-omniglot", unknown=True)
    brought = classifier.fit(drawings(KNOWN, [0]), KNOWN).threshold_
    assert brought >= published_scales()["proto-omniglot"]["levels"][4]
    assert classifier.fit(drawings([600], range(9)), range(9)).threshold_ > brought + 0.1


def test_one_lone_example_does_not_sink_the_threshold():
    classifier = Classifier("proto-omniglot", unknown=True)
    before = classifier.fit(drawings(KNOWN[:3], range(5)), list("abc") * 5).threshold_
    brought = published_scales()["proto-omniglot"]["levels"][4]
    assert classifier.add_class("lone", draw_glyph(700, 0)).threshold_ >= brought
    assert brought < before


def test_a_blank_page_may_be_a_class():
    classifier = Classifier("proto-omniglot", unknown=True)
    classifier.fit(drawings(KNOWN, range(2)), list("abcde") * 2).add_class("empty", BLANK)
    assert classifier.predict(BLANK) == "empty"


@pytest.mark.parametrize("method", ["proto", "maml", "fedsnet"])
def test_familiarity_is_each_images_own(method, support, queries):
    classifier = Classifier(small_model(method, ImageSettings(size=32)), unknown=True).fit(support)
    alone = [classifier.familiarity(query)[0] for query in queries]
    np.testing.assert_allclose(classifier.familiarity(queries), alone, atol=1e-5)
    np.testing.assert_allclose(classifier.familiarity(support), 1, atol=1e-5)


def test_every_published_model_brings_a_threshold():
    """Or else run `python -m benchmarks scales NAME`."""
    entries = published_scales()
    assert set(entries) == {*published_models(), *pretrained_backbones()} - {"defects"}
    for name in published_models():
        assert entries[name]["sha256"] == backbone_hash(load_model(name)), name


def test_a_trained_model_brings_one_and_an_untrained_one_says_so(model_file, tmp_path):
    examples = drawings(KNOWN, [0]), KNOWN
    with pytest.raises(FewShotError, match="this one has none"):
        Classifier(model_file, unknown=True).fit(examples[0][:1], KNOWN[:1])
    small = {"width": 4, "epochs": 1, "episodes_per_epoch": 1, "k_train": 3, "report": False}
    train(out=tmp_path, dataset="glyphs", val_episodes=2, test_episodes=2, **small)
    classifier = Classifier(tmp_path, unknown=True).fit(*examples)
    assert share_unknown(classifier, drawings(KNOWN, range(1, 7))) <= 0.1
    classifier.set_params(unknown_rate=0.9)
    assert share_unknown(classifier, drawings(KNOWN, range(1, 7))) >= 0.5
    train(out=tmp_path, resume=True, report=False)
    assert load_model(tmp_path).card.familiarity == classifier.model.card.familiarity


def test_a_class_named_unknown_is_told_from_the_answer(predict, support, tmp_path):
    own = (support / "汉字").rename(support / "unknown") / "0.png"
    rows = json.loads(predict(own, save(BLANK, tmp_path / "blank.png"), "--unknown", "--json")[1])
    assert [(row["label"], row["rejected"]) for row in rows] == [
        ("unknown", x) for x in (False, True)
    ]


def test_rows_give_familiarity_and_reasons(predict, support, tmp_path):
    images = support / "汉字" / "1.png", save(BLANK, tmp_path / "blank.png"), tmp_path / "gone.png"
    flags = "--unknown-rate", 0.1, "--explain"
    status, out, _ = predict(*images, *flags, "--json", "--csv", tmp_path / "rows.csv")
    own, blank, gone = json.loads(out)
    assert status == 1 and "familiarity" not in gone
    assert own["familiarity"] == pytest.approx(1, abs=1e-5) == own["nearest"][0]["similarity"]
    assert (own["nearest"][0]["name"], len(own["nearest"])) == ("汉字/1.png", 3)
    assert (blank["label"], blank["familiarity"]) == ("unknown", 0) and blank["closest"] in CLASSES
    rows = read_csv(tmp_path / "rows.csv")
    assert [row["familiarity"] for row in rows[1:]] == ["0.0", ""]
    assert rows[0]["nearest"] == "汉字/1.png" and rows[2]["error"]
    assert "1.0000             " in (table := predict(*images, *flags)[1])
    assert "like 汉字/1.png (汉字)" in table
