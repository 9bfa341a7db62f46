from collections import Counter

import numpy as np
import pytest

from few_shot import FewShotError
from few_shot.core.drawing import EpisodeDrawer, EpisodeShape


def by_class(episodes, shape):
    """[E, k*(n+q)] as [E, k, n+q]."""
    support, query = np.split(episodes, [shape.k * shape.n], axis=1)
    return np.dstack([part.reshape(len(episodes), shape.k, -1) for part in (support, query)])


@pytest.mark.parametrize("seed", range(20))
def test_episodes_hold_distinct_classes_and_distinct_images(seed):
    rng = np.random.default_rng(seed)
    shape = EpisodeShape(*map(int, rng.integers(1, 6, 3)))
    counts = shape.n + shape.q + rng.integers(0, 4, shape.k + rng.integers(0, 4))
    episodes = EpisodeDrawer(counts, shape).draw(rng, 50)
    classes = np.repeat(np.arange(len(counts)), counts)[by_class(episodes, shape)]
    assert (classes == classes[..., :1]).all()
    assert all(len(set(row)) == shape.k for row in classes[..., 0])
    assert all(len(set(row)) == shape.size for row in episodes)


def test_every_episode_is_equally_likely():
    episodes = EpisodeDrawer([3] * 3, EpisodeShape(1, 2, 1)).draw(np.random.default_rng(0), 108_000)
    seen = Counter(map(tuple, episodes.tolist()))
    assert len(seen) == 6 * 6 * 6
    assert 400 < min(seen.values()) <= max(seen.values()) < 600


def test_aligned_episodes_keep_to_one_large_enough_group_and_the_same_positions():
    groups, shape = np.array(list("abcabcaba")), EpisodeShape(1, 3, 1)
    drawer = EpisodeDrawer([5] * len(groups), shape, groups=groups, aligned=True)
    classes, positions = np.divmod(by_class(drawer.draw(np.random.default_rng(0), 200), shape), 5)
    assert {"".join(set(row.flat)) for row in groups[classes]} == {"a", "b"}
    assert (positions == positions[:, :1]).all()
    assert (positions[..., 0] != positions[..., 1]).all()


@pytest.mark.parametrize(
    ("shape", "episodes", "message"),
    [
        ((1, 3, 1), 1, "only 2 classes. Lower --k-val"),
        ((2, 2, 2), 1, "class small has only 3 images. Lower --n-val or --q-val"),
        ((0, 2, 1), 1, "shots"),
        ((1, 2, 1), 10**9, "limit"),
    ],
)
def test_impossible_episodes_are_refused(shape, episodes, message):
    with pytest.raises(FewShotError, match=message):
        drawer = EpisodeDrawer(
            [9, 3], EpisodeShape(*shape), names=["big", "small"], flag_suffix="-val"
        )
        drawer.draw(np.random.default_rng(0), episodes)
