import pytest

pytest.importorskip("torch", reason='parity needs: pip install ".[parity]"')

from benchmarks.parity_curves import RUNS, WAYS, loss_curves
from few_shot.datasets import ImageSettings
from few_shot.parity.samples import seeded_sample


@pytest.mark.parametrize("run", RUNS)
def test_twenty_steps_of_adam_give_the_same_losses(run):
    episodes = [seeded_sample(ImageSettings(), [1] * WAYS, seed, tasks=1) for seed in range(4)]
    ours, theirs = loss_curves(run, 8, episodes * 5)
    assert abs(ours - theirs).max() <= 1e-6
    assert ours[-4:].mean() < ours[:4].mean()
