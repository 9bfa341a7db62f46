"""What a run does on a GPU, tried on the CPU. With FEW_SHOT_GPU=1 these run on the GPU itself."""

import os

import numpy as np
import paddle
import pytest

from few_shot.callbacks import Callback
from few_shot.core.runtime import Runtime
from few_shot.datasets.augment import distort, random_distortions
from few_shot.datasets.class_set import ClassSet
from few_shot.images.preparing import ImageSettings
from few_shot.ops import stock
from few_shot.train import episodes, run, train
from few_shot.train.device_images import DeviceImages
from tests.train.tiny import TINY, VARIANTS, read_log

DEVICE = "gpu" if os.environ.get("FEW_SHOT_GPU") == "1" else "cpu"
TUNED = {"distortion": 1.0, "take_turns": True, "weight_decay": 0.1, "clip_norm": 1.0, "shards": 2}
RUNS = VARIANTS | {"tuned": TUNED}


def train_as_on_a_gpu(out, **settings):
    with pytest.MonkeyPatch.context() as patch:
        for module in episodes, run:
            patch.setattr(module, "on_gpu", lambda: True)
        return train(out=out, device=DEVICE, kernels="stock", **TINY | settings)


@pytest.mark.parametrize("settings", [ImageSettings(), ImageSettings("photo", 17, 3)])
def test_the_devices_images_are_the_hosts(settings):
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(6, *settings.shape), dtype=np.uint8)
    classes, indices = ClassSet.from_names(pixels, [6], ["a"], settings), np.array([[5, 0], [2, 5]])
    drawings = pixels[indices] / np.float32(255)
    # The second task's are strong enough to read from beyond the border.
    distortions = np.stack([random_distortions(rng, (2,), strength) for strength in (1, 10)])
    with Runtime(DEVICE).applied():
        store = DeviceImages(classes)
        assert (store.take(paddle.to_tensor(indices)).numpy() == classes.images(indices)).all()
        found = store.distort(paddle.to_tensor(drawings), paddle.to_tensor(distortions, "float32"))
    assert np.abs(found.numpy() - distort(drawings, distortions)).max() < 2e-5


@pytest.mark.parametrize("name", RUNS)
def test_the_gpu_path_trains_as_the_cpus_does(tmp_path, monkeypatch, name):
    monkeypatch.setattr(episodes, "_STEPS_A_COPY", 2)
    monkeypatch.setattr(run, "_GPU_STEPS_UNREAD", 2)
    settings = RUNS[name] | {"dtype": "float64", "epochs": 1, "episodes_per_epoch": 3}
    train(out=tmp_path / "start", device="cpu", **TINY | settings)
    # A GPU draws other initial weights, so both runs go on from the same file.
    (tmp_path / "gpu").mkdir()
    last = (tmp_path / "start" / "last.safetensors").read_bytes()
    (tmp_path / "gpu" / "last.safetensors").write_bytes(last)
    train(out=tmp_path / "start", resume=True, device="cpu", epochs=2, report=False)
    train_as_on_a_gpu(tmp_path / "gpu", resume=True, **settings | {"epochs": 2})
    tolerance = 1e-4 if name == "tuned" else 1e-9  # Distortions are computed in float32.
    expected = pytest.approx(read_log(tmp_path / "start")[1], abs=tolerance)
    assert read_log(tmp_path / "gpu")[1] == expected


@pytest.mark.parametrize("name", ["proto", "maml", "tuned"])
def test_a_step_copies_nothing_to_or_from_the_host(tmp_path, monkeypatch, name):
    copies, counts = [], []

    def count(owner, method):
        original = getattr(owner, method)
        monkeypatch.setattr(
            owner, method, lambda *a, **k: copies.append(method) or original(*a, **k)
        )

    class Watch(Callback):
        def on_batch_begin(self, batch, logs):
            counts.append(len(copies))

    count(paddle, "original_init")  # Every tensor that is made from an array passes through it.
    for method in "numpy", "item", "tolist", "__array__", "__float__", "__int__", "__bool__":
        count(paddle.Tensor, method)
    settings = RUNS[name] | {"epochs": 1, "episodes_per_epoch": 4, "callbacks": [Watch()]}
    train_as_on_a_gpu(tmp_path / "gpu", **settings)
    assert copies[counts[1] : counts[3]] == []
    train(out=tmp_path / "cpu", device="cpu", **TINY | settings)
    assert {"original_init", "__array__"} <= set(copies[counts[5] : counts[7]])


def test_the_variance_is_biased_even_where_cudnns_is_not(monkeypatch):
    batch_norm = paddle.nn.functional.batch_norm

    def as_cudnn(x, mean, variance, *rest):
        normalised = batch_norm(x, mean, variance, *rest)
        variance.set_value(x.var([0, 2, 3], unbiased=True))
        return normalised

    x = paddle.to_tensor(np.random.default_rng(0).normal(3, 2, (5, 4, 1, 1)))
    monkeypatch.setattr(paddle.nn.functional, "batch_norm", as_cudnn)
    monkeypatch.setattr(paddle, "get_device", lambda: "gpu:0")
    _, moments = stock.batch_norm(x, *paddle.ones([2, 4], "float64").unbind(), None)
    assert moments.variance.numpy() == pytest.approx(x.numpy().var((0, 2, 3)))


@pytest.mark.parametrize("refused", [False, True])
def test_cudnn_is_deterministic_unless_the_user_says_otherwise(monkeypatch, refused):
    name = "FLAGS_cudnn_deterministic"
    flags = {name: False}  # As in a GPU build. The CPU's has no such flag.
    monkeypatch.setattr(paddle, "get_flags", lambda name: {name: flags[name]})
    monkeypatch.setattr(paddle, "set_flags", flags.update)
    monkeypatch.delenv(name, raising=False)
    if refused:
        monkeypatch.setenv(name, "0")
    with Runtime(DEVICE).applied():
        assert flags[name] != refused
    assert not flags[name]
