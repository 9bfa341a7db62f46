"""The twins against the reference's recorded results, so that both sides cannot share a mistake."""

import numpy as np
import pytest

pytest.importorskip("torch", reason='parity needs: pip install ".[parity]"')

import torch

from few_shot.checkpoints import load_model
from few_shot.checkpoints.layouts import Layout
from few_shot.parity.learners import as_tasks, loaded_twin
from few_shot.parity.samples import Sample
from tests.recorded import RECORDINGS, Recording


def tasks_of(recording):
    images = recording.images.reshape(-1, *recording.images.shape[-4:])
    support, query = np.split(images, [recording.k * recording.n], axis=1)
    classes = np.tile(np.arange(recording.k), (len(images), 1))
    return as_tasks(
        Sample(support, classes.repeat(recording.n, 1), query, classes.repeat(recording.q, 1))
    )


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_twin_gives_the_recorded_results(shared, name):
    recording = Recording(shared, name)
    learner, card = load_model(recording.checkpoint, recording.method, None, **recording.options)
    twin = loaded_twin(card, Layout.of_reference(card.method, True).export(learner.weights()))
    errors = {}
    for mode in recording.modes:
        twin.network.train(mode == "train")
        loss, logits = twin.loss(tasks_of(recording))
        probabilities = logits.detach().flatten(0, 1).softmax(1).numpy()
        errors |= recording.answer_errors(mode, loss.item(), probabilities)
    loss.backward()
    if card.method == "matching":
        torch.nn.utils.clip_grad_norm_(twin.network.parameters(), 1)
    errors |= recording.step_errors(
        {key: weight.grad.numpy() for key, weight in twin.network.named_parameters()},
        {key: buffer.numpy() for key, buffer in twin.network.named_buffers()},
    )
    print(name, {stage: f"{error:.0e}" for stage, error in errors.items()})
    assert all(error <= 1e-9 for error in errors.values()), errors
