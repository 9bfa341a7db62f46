import numpy as np
import paddle
import pytest

pytest.importorskip("torch", reason='parity needs: pip install ".[parity]"')

import torch

from few_shot.checkpoints import Card, new_model
from few_shot.checkpoints.layouts import Layout
from few_shot.core.registry import METHODS
from few_shot.datasets import ImageSettings
from few_shot.methods import BackboneOptions
from few_shot.parity.learners import as_episode, as_tasks, loaded_twin
from few_shot.parity.samples import seeded_sample

RUNS = {
    "ProtoNet": ("proto", {}),
    "MatchingNet with FCE": ("matching", {"fce": True}),
    "MAML, second order": ("maml", {"order": 2}),
}
WAYS = 5
RATE = 1e-3


def loss_curves(run, width, episodes):
    """Paddle's and PyTorch's loss at each step of Adam in float64: [2, steps]."""
    method, options = RUNS[run]
    card = Card(method, METHODS.options_for(method, options), BackboneOptions(width=width))
    learner = new_model(card, seed=0, dtype="float64").learner
    twin = loaded_twin(card, Layout.of_reference(method, torch=True).export(learner.weights()))
    ours = paddle.optimizer.Adam(RATE, parameters=learner.parameters())
    theirs = torch.optim.Adam(twin.network.parameters(), RATE)
    losses = []
    for episode in episodes:
        pair = learner.loss(as_episode(episode, "float64"))[0], twin.loss(as_tasks(episode))[0]
        for loss, optimiser in zip(pair, (ours, theirs), strict=True):
            loss.backward()
            optimiser.step()
        ours.clear_grad()
        theirs.zero_grad()
        losses.append([loss.item() for loss in pair])
    return np.transpose(losses)


@pytest.mark.parametrize("run", RUNS)
def test_twenty_steps_of_adam_give_the_same_losses(run):
    episodes = [seeded_sample(ImageSettings(), [1] * WAYS, seed, tasks=1) for seed in range(4)]
    ours, theirs = loss_curves(run, 8, episodes * 5)
    assert abs(ours - theirs).max() <= 1e-6
    assert ours[-4:].mean() < ours[:4].mean()
