"""Edits, and the interface that scikit-learn's tools need."""

import pickle
import random
import shutil

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, cross_val_score

from few_shot import FewShotError
from few_shot.checkpoints import load_model
from few_shot.datasets import ImageSettings, draw_glyph
from few_shot.predict import Classifier
from tests.predict.samples import CLASSES, save, small_model, write_support

HEADS = [("proto", {}), ("matching", {"fce": True}), ("ridge", {}), ("baseline", {})]


def edit_at_random(classifier, truth, spare, chance):
    """Changes `truth`, from paths to labels, as it changes the classifier."""
    path, label = chance.choice(sorted(truth)), chance.choice("abcde")
    mates = [each for each in truth if truth[each] == truth[path]]
    kind = chance.choice(["add", "add", "remove", "relabel", "remove_class", "rename", "restore"])
    if kind == "add" or len(set(truth.values())) < 3:
        new = chance.choice([each for each in spare if each not in truth])
        classifier.add([new], [label])
        truth[new] = label
    elif kind == "remove":
        classifier.remove(path)
        del truth[path]
    elif kind == "relabel":
        classifier.relabel(path, label)
        truth[path] = label
    elif kind == "remove_class":
        classifier.remove_class(truth[path])
        for each in mates:
            del truth[each]
    elif kind == "rename":
        classifier.rename_class(truth[path], label)
        truth.update(dict.fromkeys(mates, label))
    else:
        gone = classifier.examples_[:2]
        classifier.remove(gone).restore(gone)


@pytest.mark.parametrize("seed", range(len(HEADS)))
def test_any_sequence_of_edits_equals_a_fresh_fit(seed, tmp_path, queries):
    chance, model = random.Random(seed), small_model(HEADS[seed][0], **HEADS[seed][1])
    files = [save(draw_glyph(n % 5, n), tmp_path / f"{n % 3}" / f"{n // 3}.png") for n in range(36)]
    truth = {file: "abcd"[number % 4] for number, file in enumerate(chance.sample(files, 16))}
    edited = Classifier(model, unknown=True).fit(truth, truth.values())
    for step in range(18):
        edit_at_random(edited, truth, files, chance)
        if step % 6 == 2:
            edited.save(tmp_path / "kept")
            edited = Classifier.load(tmp_path / "kept")
        if step % 3 == 0:
            fresh = Classifier(model, unknown=True).fit(truth, truth.values())
            assert [(x.path, x.label) for x in edited.examples_] == [
                (x.path, x.label) for x in fresh.examples_
            ]
            assert edited.threshold_ == pytest.approx(fresh.threshold_, abs=1e-5)
            for ask in Classifier.predict_proba, Classifier.familiarity:
                np.testing.assert_allclose(ask(edited, queries), ask(fresh, queries), atol=1e-4)


def test_only_new_images_are_embedded(model_file, support, embedded):
    classifier = Classifier(model_file, cache=False).fit(support)
    assert sum(embedded) == 8
    embedded.clear()
    classifier.relabel("汉字/0.png", "new").remove("=1+1/0.png").rename_class("Ωμέγα", "o")
    assert not embedded
    classifier.add_class("new", draw_glyph(7, 0))
    assert embedded == [1]

    classifier.fit(support)
    embedded.clear()
    shutil.move(support / "汉字", support / "moved")
    save(draw_glyph(9, 9), support / "moved" / "0.png")
    assert "moved" in classifier.refit(support).classes_
    assert embedded == [1]


def test_a_copy_is_edited_apart(model_file, support):
    classifier = Classifier(model_file).fit(support)
    assert len(classifier.copy().remove_class("汉字").classes_) == 3
    assert classifier.classes_.tolist() == CLASSES


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda x: x.remove(["汉字/0.png", "gone.png"]), "no example 'gone.png'"),
        (lambda x: x.remove_class("gone"), "no class 'gone'"),
        (lambda x: x.relabel("汉字/0.png", 3), "mix text and numbers"),
        (lambda x: x.add([draw_glyph(0, 7), "gone.png"], ["a", "b"]), "gone.png"),
        (lambda x: x.set_params(reject=0.5, unknown_rate=5), "between 0 and 1"),
        (lambda x: x.set_params(wiews=4), "Invalid parameter"),
    ],
)
def test_a_refused_edit_changes_nothing(model_file, support, edit, message):
    classifier = Classifier(model_file, unknown=True).fit(support)
    before = classifier.examples_, classifier.get_params()
    with pytest.raises(FewShotError, match=message):
        edit(classifier)
    assert (classifier.examples_, classifier.get_params()) == before


def test_too_many_examples_are_refused_before_any_is_read():
    model = small_model("maml", ImageSettings(size=512))  # It keeps the images themselves.
    with pytest.raises(FewShotError, match="are too many"):
        Classifier(model).fit(["gone.png"] * 10_000, np.arange(10_000) % 2)


def test_scikit_learns_tools_take_it(tmp_path):
    paths = sorted(map(str, write_support(tmp_path, dict.fromkeys("abc", 4)).glob("*/*")))
    labels = np.repeat(list("abc"), 4)
    classifier = Classifier("proto-omniglot", reject=0.4).fit(paths, labels)
    blank = clone(classifier)
    assert is_classifier(blank) and not hasattr(blank, "classes_")
    assert blank.get_params() == classifier.get_params()
    assert blank.get_params()["model"] == "proto-omniglot"
    assert cross_val_score(blank, paths, labels, cv=2).tolist() == [1, 1]
    assert cross_val_score(blank, np.array(paths), labels, cv=2, scoring="roc_auc_ovr").min() == 1

    grid = {"model": ["proto-omniglot", load_model("proto-omniglot", "ridge")]}
    grid |= {"unknown": [True, False], "unknown_rate": [0.99]}
    search = GridSearchCV(blank, grid, cv=2, error_score="raise").fit(paths, labels)
    assert search.best_params_["unknown"] is False
    again = pickle.loads(pickle.dumps(search.best_estimator_))
    assert again.score([draw_glyph(character, 9) for character in range(3)], [*"abc"]) == 1
