import numpy as np
import paddle
import safetensors.numpy

from few_shot.checkpoints import Card
from few_shot.core.registry import METHODS
from few_shot.images.preparing import ImageSettings
from few_shot.methods import BackboneOptions

SMALL = {
    "resnet9": {"widths": (32, 32, 64, 32)},
    "resnet18": {"widths": (32, 64, 96, 32)},
    "dinov2-small": {"heads": 2, "depth": 2},
    "photos": {"heads": 1, "depth": 4},
}

# Odd sides on the way down, and a last map of at least 2×2.
BACKBONES = {
    "group": (BackboneOptions(width=32, norm="group"), 35),
    "fine": (BackboneOptions("conv4-fine"), 18),
    "resnet9": (BackboneOptions("resnet9"), 35),
    "resnet12": (BackboneOptions("resnet12", width=32), 35),
    "resnet18": (BackboneOptions("resnet18"), 41),
    "dinov2": (BackboneOptions("dinov2-small"), 42),
    "photos": (BackboneOptions("photos"), 224),
    "frozen conv4": (BackboneOptions(width=32, freeze=True), 32),
    "frozen resnet18": (BackboneOptions("resnet18", freeze=True), 41),
}


def card_of(backbone, method="proto", **options):
    chosen, size = BACKBONES[backbone]
    images = (
        ImageSettings("frame", size, 3) if backbone == "photos" else ImageSettings.imagenet(size)
    )
    return Card(method, METHODS.options_for(method, options), chosen, images)


def noise(*shape, seed=0):
    return paddle.to_tensor(np.random.default_rng(seed).standard_normal(shape, np.float32))


def write_published(network, key, folder):
    rng, tensors = np.random.default_rng(0), {}
    for name, weight in network.state_dict().items():
        spread = np.prod(weight.shape[1:]) ** -0.5 if weight.ndim > 1 else 0.1
        is_factor = weight.ndim == 1 and name.endswith(("weight", "running_var"))
        array = rng.normal(is_factor, spread, weight.shape)
        tensors[key(name)] = array.astype(np.float32)
    folder.mkdir(parents=True)
    safetensors.numpy.save_file(tensors, file := folder / "model.safetensors")
    return file
