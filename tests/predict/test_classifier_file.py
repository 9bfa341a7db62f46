"""Saving and opening a classifier, and `few-shot fit`."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from few_shot import FewShotError
from few_shot.checkpoints import load_model, packing, save_model
from few_shot.checkpoints.published import published_models
from few_shot.datasets import ImageSettings, draw_glyph
from few_shot.predict import Classifier
from tests.predict.samples import CLASSES, save, small_model


@pytest.fixture
def file(tmp_path):
    return tmp_path / "我的.classifier"


@pytest.mark.parametrize("method", ["maml", "mahalanobis", "fedsnet"])
def test_a_file_holds_all_that_its_answers_need(method, support, queries, file):
    model = small_model(method, ImageSettings(size=32))
    classifier = Classifier(model, unknown=True, reject=0.3).fit(support)
    classifier.save(file)
    shutil.rmtree(support)
    opened = Classifier.load(file)
    assert (opened.threshold_, opened.reject) == (classifier.threshold_, 0.3)
    for ask in Classifier.predict_proba, Classifier.familiarity:
        np.testing.assert_array_equal(ask(opened, queries), ask(classifier, queries))


@pytest.mark.slow
def test_a_new_process_gives_the_same_rows(command, support, queries, file):
    flags = [*queries, save(draw_glyph(77, 0), file.with_name("x.png")), "--json", "--explain"]
    expected = command("predict", "proto-omniglot", "--support", support, "--unknown", *flags)[1]
    command("fit", "proto-omniglot", "--support", support, "--unknown", "--out", file)
    shutil.rmtree(support)
    words = [sys.executable, "-m", "few_shot", "predict", file, *flags]
    assert subprocess.check_output(words, text=True) == expected


def test_a_published_backbone_is_named_and_checked(support, file, tmp_path, monkeypatch):
    Classifier("proto-omniglot").fit(support).save(file)
    assert b"model/encoder" not in file.read_bytes()

    changed = load_model("proto-omniglot")
    weight = changed.learner.encoder.parameters()[0]
    weight.set_value(weight * 1.001)
    save_model(changed, other := tmp_path / "other.safetensors")
    monkeypatch.setattr(packing, "published_models", lambda: {"proto-omniglot": other})
    with pytest.raises(FewShotError, match=f"{file.name} was fitted on other weights of proto-omn"):
        Classifier.load(file)
    monkeypatch.setattr(packing, "published_models", dict)
    with pytest.raises(FewShotError, match="needs the backbone of proto-omniglot"):
        Classifier.load(file)


def cut_short(file):
    file.write_bytes(file.read_bytes()[:-5000])


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[content.index(b"JFIF") - 100] ^= 1
    file.write_bytes(content)


def from_the_future(file):
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(cut_short, "damaged"), (flip_a_bit, "damaged"), (from_the_future, "Upgrade")],
)
def test_a_spoilt_file_is_refused_by_name(spoil, message, command, model_file, support, file):
    Classifier(model_file).fit(support).save(file)
    spoil(file)
    content = file.read_bytes()
    for words in [
        ("predict", file, support),
        ("eval", file),
        ("export", file, "--format", "paddle", "--out", file.with_name("graph")),
        ("fit", model_file, "--support", support, "--out", file),
    ]:
        status, out, err = command(*words)
        assert (status, out) == (2, "") and file.name in err and message in err, words
    assert file.read_bytes() == content


def test_an_unfitted_classifier_does_not_replace_a_file(model_file, file):
    with pytest.raises(FewShotError, match="no examples yet"):
        Classifier(model_file).save(file)
    Classifier(model_file).add([], []).save(file)
    assert Classifier.load(file).examples_ == ()


def test_fitting_again_embeds_only_what_changed(command, model_file, support, file, embedded):
    def fit(*flags, model=model_file):
        embedded.clear()
        words = "--support", support, "--out", file, "--json", "--no-cache"
        result = json.loads(command("fit", model, *words, *flags)[1])
        assert result["embedded"] == sum(embedded)
        return result["examples"], result["embedded"]

    assert [fit(), fit()] == [(8, 8), (8, 0)]
    save(draw_glyph(8, 0), support / "new" / "0.png")
    save(draw_glyph(8, 1), support / "汉字" / "0.png")
    (support / "=1+1" / "1.png").unlink()
    assert [fit(), fit(model=file)] == [(8, 2), (8, 0)]
    fit("--method", "ridge")
    assert fit("--method", "baseline") == (8, 0)
    # Each of these gives other features.
    assert [fit("--views", 4), fit(), fit("--tidy"), fit("--invert")] == [(8, 8)] * 4
    assert fit(model=published_models()["proto-omniglot"]) == (8, 8)


def test_saving_replaces_only_a_classifier_file(model_file, support, queries):
    classifier, photo = Classifier(model_file).fit(support), queries[0].read_bytes()
    with pytest.raises(FewShotError, match="not a classifier file"):
        classifier.save(queries[0])
    assert queries[0].read_bytes() == photo
    with pytest.raises(FewShotError, match="few-shot export"):
        classifier.save(support / "graph.onnx")


def test_the_command_edits_a_file(command, model_file, support, queries, file):
    command("fit", model_file, "--support", support, "--out", file, "--reject", 0.5)
    shutil.rmtree(support)
    edits = ["--remove", "汉字/1.png", "--remove-class", "=1+1", "--relabel", "Ωμέγα/2.png", "汉字"]
    edits += ["--rename-class", "alpha beta", "a", "--add", "a", queries[1]]
    status, out, _ = command("fit", file, *edits, "--no-cache")
    assert status == 0 and "6 example(s), of which 1 had to be embedded" in out
    edited = Classifier.load(file)
    assert [x.label for x in edited.examples_] == ["a", "a", "Ωμέγα", "Ωμέγα", "汉字", "汉字"]
    assert edited.reject == 0.5


def test_adding_takes_what_people_type(command, model_file, queries, file):
    Classifier(model_file).fit(queries[:2], [1, 2]).save(file)
    status, _, err = command("fit", file, "--add", "1 ", *queries[:3], "--add", 3, queries[3])
    assert status == 0 and "already" in err and queries[0].name in err
    assert [x.label for x in Classifier.load(file).examples_] == [1, 1, 1, 2, 3]
    assert "one line of 1 to" in command("fit", file, "--add", "", queries[0])[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit MODEL --support DIR", "--out"),
        ("fit MODEL --out new", "has no examples"),
        ("fit MODEL --support DIR --out MODEL", "not a classifier file"),
        ("fit MODEL --support DIR --out DIR", "is a folder"),
        ("fit FILE --remove-class 汉字 --remove gone", "no example 'gone'"),
        ("fit typo.classifier --remove a", "typo.classifier does not exist"),
        ("fit FILE --add DIR", "a class and then its images"),
        ("predict MODEL DIR", "has no examples"),
        ("predict FILE DIR --support DIR", "has examples of its own"),
        ("predict FILE DIR --method ridge", "--method cannot change it"),
        ("predict FILE DIR --invert", "--invert cannot change it"),
        ("eval FILE DIR", "as --test DIR"),
        ("eval FILE --unknown", "Give --test DIR"),
    ],
)
def test_a_wrong_command_says_what_to_change(words, message, command, model_file, support, file):
    Classifier(model_file).fit(support).save(file)
    given = {"MODEL": model_file, "DIR": support, "FILE": file}
    status, _, err = command(*(given.get(word, word) for word in words.split()))
    assert status == 2 and message in err
    assert Classifier.load(file).classes_.tolist() == CLASSES
