"""Our step functions, on the reference's networks, against what the reference's computed."""

import numpy as np
import paddle
import pytest

from few_shot.checkpoints import load_model
from few_shot.checkpoints.layouts import Layout
from few_shot.core import create_nshot_task_label
from few_shot.maml import meta_gradient_step
from few_shot.matching import matching_net_episode
from few_shot.models import FewShotClassifier, MatchingNetwork, get_few_shot_encoder
from few_shot.ops import use_kernels
from few_shot.proto import proto_net_episode
from tests.recorded import RECORDINGS, Recording

pytest.importorskip("torch", reason="the reference's checkpoints need torch")


@pytest.fixture
def dtype(request):
    paddle.set_default_dtype(request.param)
    yield request.param
    paddle.set_default_dtype("float32")


def reference_parts(recording):
    """The network, the step function and the loss, as the reference's scripts choose them."""
    if recording.method == "proto":
        return get_few_shot_encoder(1), proto_net_episode, paddle.nn.NLLLoss()
    if recording.method == "maml":
        return FewShotClassifier(1, recording.k), meta_gradient_step, paddle.nn.CrossEntropyLoss()
    shape, fce = (recording.n, recording.k, recording.q), recording.options["fce"]
    return MatchingNetwork(*shape, fce, 1, 1, 64, 2), matching_net_episode, paddle.nn.NLLLoss()


@pytest.mark.parametrize(
    ("dtype", "kernels"),
    [("float64", "stock"), ("float32", "stock"), ("float32", "auto")],
    indirect=["dtype"],
)
@pytest.mark.parametrize("name", RECORDINGS)
def test_a_step_gives_the_recorded_results(shared, name, dtype, kernels):
    recording = Recording(shared, name)
    network, step, loss_fn = reference_parts(recording)
    weights = load_model(recording.checkpoint, recording.method, dtype).learner.weights()
    tensors = network.state_dict()
    for key, array in Layout.of_reference(recording.method, torch=False).export(weights).items():
        tensors[key].set_value(array)
    optimiser = paddle.optimizer.SGD(0.0, network.parameters())
    x = paddle.to_tensor(recording.images.astype(dtype))
    y = create_nshot_task_label(recording.k, recording.q)
    episode = (x, y, recording.n, recording.k, recording.q)

    errors = {}
    for mode in recording.modes:
        with use_kernels(kernels):
            loss, probabilities = step(
                network, optimiser, loss_fn, *episode, train=mode == "train", **recording.options
            )
        errors |= recording.answer_errors(mode, loss.item(), probabilities.numpy())
    gradients = {key: np.array(p.grad) for key, p in network.named_parameters()}
    if "logits.weight" in gradients:
        gradients["logits.weight"] = gradients["logits.weight"].T
    errors |= recording.step_errors(gradients, {key: t.numpy() for key, t in tensors.items()})

    print(name, dtype, kernels, {stage: f"{error:.0e}" for stage, error in errors.items()})
    for stage, error in errors.items():
        limit = 1e-9 if dtype == "float64" else 1e-2 if stage == "gradients" else 1e-4
        assert error <= limit, stage
