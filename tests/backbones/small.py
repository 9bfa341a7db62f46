import numpy as np
import paddle
import safetensors.numpy

from few_shot.backbones import dinov2_small, photos, resnet18
from few_shot.checkpoints import Card
from few_shot.core.registry import METHODS
from few_shot.images.preparing import ImageSettings
from few_shot.methods import BackboneOptions
from tests.backbones.checkpoints import of_transformers


def _narrow(form, heads, depth):
    sizes = {"width": 64 * heads, "hidden": 256 * heads, "heads": heads, "depth": depth}
    return form._replace(blocks=form.blocks._replace(**sizes))


SMALL = {
    "resnet18": resnet18.form_of(32, 64, 96, 32),
    "dinov2-small": _narrow(dinov2_small.FORM, 2, 2),
    "photos": _narrow(photos.FORM, 1, 4),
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


def write_published(folder):
    """A checkpoint of each of those forms."""
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2}
    of_transformers(folder / "dinov2-small", "dinov2", 224, image_size=518, **sizes)
    sizes = {"hidden_size": 64, "num_attention_heads": 1, "num_hidden_layers": 4}
    sizes |= {"intermediate_size": 256}
    texts = sizes | {"vocab_size": 99, "bos_token_id": 0, "eos_token_id": 1}
    of_transformers(folder / "photos", "siglip", 224, vision_config=sizes, text_config=texts)
    rng, tensors = np.random.default_rng(0), {}
    for name, weight in SMALL["resnet18"].build(224).state_dict().items():
        spread = np.prod(weight.shape[1:]) ** -0.5 if weight.ndim > 1 else 0.1
        is_factor = weight.ndim == 1 and name.endswith(("weight", "running_var"))
        tensors[_as_timm(name)] = rng.normal(is_factor, spread, weight.shape).astype(np.float32)
    (folder / "resnet18").mkdir()
    safetensors.numpy.save_file(tensors, folder / "resnet18/model.safetensors")


def _as_timm(name):
    stage, block, *place, layer, kind = name.split(".")
    if place == ["shortcut"]:
        return f"layer{stage}.{block}.downsample.{layer}.{kind}"
    own = f"{('conv', 'bn')[int(layer)]}{int(place[1]) + 1 if place else 1}.{kind}"
    return f"layer{stage}.{block}.{own}" if place else own
