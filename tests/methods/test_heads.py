"""The baseline, the Mahalanobis head and FEDSNet against their definitions, without torch."""

import numpy as np
import paddle
import pytest

from few_shot import FewShotError
from few_shot.checkpoints import Card, new_model
from few_shot.methods import BaselineOptions, FEDSNetOptions, MahalanobisOptions
from few_shot.methods.baseline import Baseline
from few_shot.methods.fedsnet import FEDSNet, FrequencyGate
from few_shot.methods.mahalanobis import Mahalanobis

LABELS = np.array([1, 0, 2, 1, 1, 2, 0, 1])


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def mahalanobis():
    return Mahalanobis(paddle.nn.Identity(), MahalanobisOptions())


def fedsnet():
    learner = FEDSNet(paddle.nn.Identity(), FEDSNetOptions(frequency=False))
    learner.to(dtype="float64")
    learner.eval()
    return learner


def logits_of(learner, support, query, labels=LABELS):
    support, query = (x if paddle.is_tensor(x) else paddle.to_tensor(x) for x in (support, query))
    return learner.classify(learner.adapt(support, paddle.to_tensor(np.eye(3)[labels])), query)


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("labels", [LABELS, LABELS[:3], LABELS[:5]], ids=len)
def test_the_mahalanobis_head_inverts_the_blended_covariance(labels, width):
    support, query = random(len(labels), width) + 5, random(4, width) + 5
    found = logits_of(mahalanobis(), support, query, labels).numpy()
    for label in range(3):
        own = support[labels == label]
        share, spread = len(own) / (len(own) + 1), np.cov(own.T) if len(own) > 1 else 0
        inverse = np.linalg.inv(share * spread + (1 - share) * np.cov(support.T) + np.eye(width))
        expected = [-x @ inverse @ x for x in query - own.mean(0)]
        np.testing.assert_allclose(found[:, label], expected, rtol=1e-9)


def test_fedsnet_mixes_its_two_distances_over_their_running_means():
    learner, support, query = fedsnet(), random(8, 20), random(4, 20)
    learner.load_weights(
        {"mix": np.log([3]), "running_distances": np.array([2.0, 5]), "running_steps": np.ones(1)}
    )
    state = learner.fit(*map(paddle.to_tensor, (support, np.eye(3)[LABELS])))
    found = learner.judge(state, paddle.to_tensor(query)).numpy()
    for label in range(3):
        own = support[label == LABELS]
        inverse = np.linalg.inv(np.cov(own.T) + 1e-4 * np.eye(20))
        to_mean = np.sqrt([1e-4 * x @ inverse @ x for x in query - own.mean(0)])
        to_span = np.sqrt(np.linalg.lstsq(own.T, query.T, rcond=None)[1])
        np.testing.assert_allclose(-found[:, label], 0.75 * to_mean / 2 + 0.25 * to_span / 5, 1e-8)


def test_fedsnets_noise_is_fixed_outside_training_only():
    learner, task = fedsnet(), (paddle.to_tensor(random(3, 20)), paddle.eye(3))
    np.testing.assert_array_equal(learner.adapt(*task)["means"], learner.adapt(*task)["means"])
    learner.train()
    state = learner.adapt(*task)
    learner.classify(state, task[0] + 1)
    assert abs(learner.adapt(*task)["means"] - state["means"]).max() > 0.01


@pytest.mark.parametrize("head", [mahalanobis, fedsnet])
def test_gradients_pass_through_the_solver(head):
    """Paddle's own triangular_solve fails this."""
    learner, query, start, direction = head(), random(4, 20), *random(2, 8, 20)
    learner.lead_share = 0  # The leads are constants.
    support = paddle.to_tensor(start, stop_gradient=False)
    logits_of(learner, support, query).sum().backward()
    high, low = (logits_of(learner, start + h * direction, query).sum() for h in (1e-6, -1e-6))
    slope = (high - low).item() / 2e-6
    assert (support.grad.numpy() * direction).sum() == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize(
    "head", [mahalanobis, fedsnet, lambda: Baseline(paddle.nn.Identity(), BaselineOptions())]
)
def test_a_diverged_backbone_gives_nan_for_the_caller_to_report(head):
    assert np.isnan(logits_of(head(), random(8, 20) * np.nan, random(4, 20)).numpy()).all()


@pytest.mark.parametrize("shape", [(2, 2), (5, 5), (16, 16), (10, 23)], ids=str)
def test_the_frequency_gate_is_the_fourier_filter(shape):
    layer, maps = FrequencyGate(3, *shape), random(2, 3, *shape).astype("float32")
    radii = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1]))
    enhanced = np.fft.ifft2(np.fft.fft2(maps) * np.where(radii > 0.1 + 1e-9, 1.8, 1)).real
    gate = paddle.nn.functional.sigmoid(layer.gate(paddle.to_tensor(maps))).numpy()
    found = layer(paddle.to_tensor(maps)).numpy().reshape(maps.shape)
    np.testing.assert_allclose(found, gate * enhanced + (1 - gate) * maps, atol=1e-5)


def test_fedsnet_refuses_what_it_cannot_do():
    with pytest.raises(FewShotError, match=r"gives 1×1.*--image-size.*--frequency False"):
        new_model(Card("fedsnet", FEDSNetOptions()))
    with pytest.raises(FewShotError, match="--subspaces False"):
        FEDSNetOptions(distance="cosine")


def test_fedsnet_moves_a_pretrained_backbone_at_a_tenth_of_the_rate():
    learner = FEDSNet(paddle.nn.Linear(2, 2), FEDSNetOptions(frequency=False))
    learner.mark_pretrained()
    (learner.encoder.bias.sum() + learner.mix.sum()).backward()
    paddle.optimizer.Adam(1.0, parameters=learner.parameters()).step()
    moved = learner.encoder.bias[0].item(), learner.mix.item()
    assert moved == pytest.approx((-0.1, -1), rel=1e-4)


def test_the_baseline_keeps_its_calibration():
    encoder, query = paddle.nn.Identity(), random(300, 5).astype("float32")
    encoder.num_features = 5
    learner, support = Baseline(encoder, BaselineOptions(train_classes=4)), query[:8]
    before = logits_of(learner, support, query)
    labels = (before.numpy() * 10 + np.random.default_rng(0).gumbel(size=(300, 3))).argmax(1)
    (promised,) = learner.calibrate([before[None]], labels)
    assert learner.weights()["calibration"] == pytest.approx(0.1, rel=0.3)
    np.testing.assert_allclose(logits_of(learner, support, query), promised[0], rtol=1e-5)
