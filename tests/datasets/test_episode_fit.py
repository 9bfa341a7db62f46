import logging

import pytest

from few_shot import FewShotError
from few_shot.datasets import ClassSet, ImageSettings
from few_shot.datasets.episode_fit import fit_episodes
from tests.datasets.miniature import noise

VALUES = {"k_test": 5, "n_test": 1, "q_test": 15}


def classes_of(counts):
    names = [f"c{number}" for number in range(len(counts))]
    return ClassSet.from_names(noise(sum(counts), 1, 2, 2), counts, names, ImageSettings(size=2))


@pytest.mark.parametrize(
    ("counts", "fixed", "kept", "lowered"),
    [
        ([20] * 6, [], [20] * 6, {}),
        ([5, 6, 7], [], [5, 6, 7], {"k_test": 3, "q_test": 4}),
        ([40] * 5 + [3], [], [40] * 5, {}),  # One poor class does not cost all their queries,
        ([40] * 4 + [3], ["k_test"], [40] * 4 + [3], {"q_test": 2}),  # unless it is needed.
        ([40, 2], [], [40, 2], {"k_test": 2, "q_test": 1}),
        ([40, 16, 15, 1], ["q_test"], [40, 16], {"k_test": 2}),
        ([5] * 3, ["k_test"], [5] * 3, {}),
    ],
)
def test_only_defaults_shrink(counts, fixed, kept, lowered):
    classes, changes = fit_episodes(classes_of(counts), "test", VALUES, fixed)
    assert (classes.counts.tolist(), changes) == (kept, lowered)
    resumed, more = fit_episodes(classes_of(counts), "test", VALUES | changes, VALUES)
    assert (resumed.fingerprint(), more) == (classes.fingerprint(), {})


@pytest.mark.parametrize(
    ("counts", "fixed", "message"),
    [
        ([10, 10], ["n_test", "q_test"], r"of 15 images, .*'c0' \(10\), 'c1' \(10\).*--q-test"),
        ([5, 9, 2], ["n_test"], r"of 6 images, .*'c0' \(5\), 'c2' \(2\).*--n-test\.$"),
    ],
)
def test_lacking_images_are_named_and_the_ways_are_not_blamed(counts, fixed, message):
    with pytest.raises(FewShotError, match=message) as caught:
        fit_episodes(classes_of(counts), "test", VALUES | {"n_test": 5, "q_test": 10}, fixed)
    assert "--k-test" not in str(caught.value)


def test_every_change_is_told(caplog):
    caplog.set_level(logging.INFO)
    fit_episodes(classes_of([9, 9, 2, 8]), "test", VALUES, [])
    for words in ("fewer than 8 images: 'c2' (2)", "--k-test 3", "--q-test 7"):
        assert words in caplog.text
