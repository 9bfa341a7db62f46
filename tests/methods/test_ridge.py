"""The ridge head, on made-up features whose first ones can be compared with made-up names."""

import numpy as np
import pytest
from paddle import nn

from few_shot.core import features
from few_shot.core.left_out import Task
from few_shot.core.names import as_words
from few_shot.methods.ridge import Ridge, RidgeOptions

TEXT, WIDTH = 24, 40


def head(**options):
    encoder = nn.Identity()
    encoder.text_features, encoder.text_offset = TEXT, 0
    return Ridge(encoder, RidgeOptions(**options))


def task(shots, seed=0, signal=1.5, noise=1.0):
    """Features, one-hot labels, and unit names. Class k lies along the k-th axis."""
    labels = np.eye(len(shots)).repeat(shots, axis=0)
    x = np.random.default_rng(seed).normal(0, noise, (len(labels), WIDTH))
    x[:, : len(shots)] += signal * labels
    x[:, TEXT - 1] += 15  # As with real images, cosines to names are near 0.1.
    return x, labels, np.eye(len(shots), TEXT)


def answers(x, labels, names, queries, **options):
    learner = head(**options)
    return features.answers(learner, features.adapt(learner, x, labels, names), queries)


def accuracy(probabilities, labels):
    return (probabilities.argmax(1) == labels.argmax(1)).mean()


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("004.Sweet_Pea", "sweet pea"),
        ("rolled-in_scale", "rolled in scale"),
        ("n02099601-GoldenRetriever", "golden retriever"),
        ("cafe\u0301", "café"),
        ("Boeing747", "boeing 747"),
        ("cat", "cat"),
        *((label, "") for label in ("class_3", "Class3", "type B", "7", 7, 0.5, "A", "猫", "")),
        *((label, "") for label in ("New folder (2)", "n02099601", "SKU-1043", "other")),
    ],
)
def test_a_name_becomes_words_or_nothing(label, words):
    assert as_words(label) == words


def test_true_names_help():
    (queries, truth, names), gains = task([30] * 10, seed=9), []
    for seed in range(5):
        x, labels, _ = task([1] * 10, seed)
        named, plain = (accuracy(answers(x, labels, by, queries), truth) for by in (names, None))
        gains.append(named - plain)
    assert np.mean(gains) > 0.1


@pytest.mark.parametrize("kind", ["of other things", "of the other classes"])
def test_names_that_the_examples_do_not_bear_out_change_nothing(kind):
    x, labels, names = task([2] * 10)
    if kind == "of other things":
        names = np.roll(names, 10, axis=1)
    else:  # They suit every image, so only the comparison between classes can tell.
        names = np.roll(names, 1, axis=0) + 0.1 * np.eye(TEXT)[-1]
    queries = task([5] * 10, seed=1)[0]
    np.testing.assert_allclose(*(answers(x, labels, each, queries) for each in (names, None)))


def test_names_for_only_some_classes_weigh_less():
    x, labels, names = task([1] * 10, signal=2.5)
    some = names * (np.arange(10) < 5)[:, None]
    whole, part = (
        features.adapt(head(), x, labels, each)["text_weights"].numpy() for each in (names, some)
    )
    # The difference of two names is the same, whichever names they are centred among.
    assert 0 < part[0, 0] - part[0, 1] < 0.9 * (whole[0, 0] - whole[0, 1])


def test_near_twins_in_two_classes_make_nothing_sure():
    x, labels, _ = task([1, 1], signal=0, noise=0.02)
    assert answers(x, labels, None, task([20, 20], seed=1)[0]).max() < 0.8


def test_a_class_of_one_example_holds_its_own_beside_one_of_many():
    (x, labels, _), (queries, truth, _) = task([1, 15], signal=4), task([200, 200], 1, signal=4)
    right = answers(x, labels, None, queries).argmax(1) == truth.argmax(1)
    assert min(right[:200].mean(), right[200:].mean()) > 0.7


@pytest.mark.parametrize("shots", [[3, 0, 3, 0], [0, 2, 0, 0], [0, 0, 0, 0]], ids=str)
def test_a_class_needs_no_examples(shots):
    (x, labels, names), (queries, truth, _) = (
        task(counts, seed, noise=0.2) for seed, counts in enumerate([shots, [10] * 4])
    )
    assert accuracy(answers(x, labels, names, queries), truth) == 1


def test_examples_stand_in_for_a_name_beside_a_class_of_none():
    (x, labels, names), (queries, truth, _) = (
        task(counts, seed, signal=2.5, noise=0.2)
        for seed, counts in enumerate([[3, 3, 0], [9] * 3])
    )
    names[:2] = 0
    assert accuracy(answers(x, labels, names, queries), truth) == 1


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("shots", [[2, 2], [3, 1, 2, 5], [20, 15, 12], [3, 0, 2, 2]], ids=str)
def test_leaving_out_in_closed_form_equals_fitting_again(shots, named):
    x, labels, names = task(shots, signal=1.0)  # So weak that the trust differs from fit to fit.
    names[2:3] = 0
    labels, names = (labels, names) if named else (labels[:, labels.any(0)], None)
    scored = np.flatnonzero(labels @ labels.sum(0) > 1)
    quick = Task(head(temperature=2.0), x, labels, names).at_once(scored, {})
    for index, found in zip(scored, quick, strict=True):
        others = np.delete(x, index, 0), np.delete(labels, index, 0)
        (wanted,) = answers(*others, names, x[[index]], temperature=2.0)
        np.testing.assert_allclose(found, wanted, atol=1e-6)
