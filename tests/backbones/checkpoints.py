"""Small checkpoints with seeded weights, as transformers and timm save them."""

import json
import sys
from importlib.util import find_spec
from unittest.mock import MagicMock

import pytest

LETTERS = "abcdefghijklmnopqrstuvwxyz2èûé.,"


def library(name):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    if name == "timm" and "torchvision" not in sys.modules and not find_spec("torchvision"):
        # Only timm's data loaders use it, and it has no build for every torch.
        parts = ".ops .ops.misc .transforms .transforms.functional .datasets .models"
        for part in "", *parts.split(), ".models.feature_extraction", ".utils":
            sys.modules[f"torchvision{part}"] = MagicMock(FrozenBatchNorm2d=torch.nn.Identity)
        try:
            return pytest.importorskip(name)
        finally:
            for module in [each for each in sys.modules if each.startswith("torchvision")]:
                del sys.modules[module]
    return pytest.importorskip(name)


def disturbed(network):
    """Zeros and ones would hide mistakes, and small weights would hide whole branches."""
    import torch

    with torch.no_grad():
        for name, weight in network.state_dict().items():
            if name.endswith("running_var"):
                weight.uniform_(0.5, 1.5)
            elif weight.ndim == 1 and "logit" not in name:
                is_factor = name.endswith(("weight", "lambda1", "gamma"))
                weight.normal_(float(is_factor), 0.2)
            elif weight.ndim > 1:
                weight.normal_(0, weight[0].numel() ** -0.5 if len(weight) > 1 else 0.5)
    return network


def of_transformers(folder, kind, size, model="AutoModel", processor=None, **config):
    transformers = library("transformers")
    config = transformers.AutoConfig.for_model(kind, **config)
    maker = getattr(transformers, model)
    disturbed(getattr(maker, "from_config", maker)(config)).save_pretrained(folder)
    images = {"size": {"height": size, "width": size}, "resample": 3, "image_mean": [0.4, 0.5, 0.6]}
    images |= {"image_std": [0.2, 0.3, 0.4], "do_rescale": True, "do_normalize": True}
    (folder / "preprocessor_config.json").write_text(json.dumps(images | (processor or {})))
    if hasattr(config, "text_config"):
        _write_tokenizer(folder, kind)
    return folder


def _write_tokenizer(folder, kind):
    from tokenizers import Tokenizer, models, processors
    from transformers import PreTrainedTokenizerFast

    end = "<|endoftext|>" if kind == "clip" else "<eos>"
    vocabulary = {word: number for number, word in enumerate(["<pad>", "<unk>", *LETTERS, end])}
    pieces = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>", fuse_unk=True))
    pieces.post_processor = processors.TemplateProcessing(
        single=f"$A {end}", special_tokens=[(end, vocabulary[end])]
    )
    padding = end if kind == "clip" else "<pad>"
    PreTrainedTokenizerFast(tokenizer_object=pieces, pad_token=padding).save_pretrained(folder)


def of_timm(folder, name, size, **arguments):
    timm = library("timm")
    network = disturbed(timm.create_model(name, num_classes=3, **arguments))
    network.pretrained_cfg["input_size"] = 3, size, size
    timm.models._hub.save_for_hf(network, folder, model_args=arguments, safe_serialization=True)
    return folder


def _sizes(width=42, heads=3, **more):
    sizes = {"hidden_size": width, "num_attention_heads": heads, "num_hidden_layers": 2}
    return sizes | {"layer_norm_eps": 1e-3} | more


def _towers(vision=(), **text):
    count = len(LETTERS) + 3
    words = {"vocab_size": count, "max_position_embeddings": 41, "intermediate_size": 50}
    words |= {"eos_token_id": count - 1, "bos_token_id": 0, "pad_token_id": 0}
    images = _sizes(intermediate_size=75, image_size=35, patch_size=7) | dict(vision)
    return {"text_config": _sizes(30, 2, **words, **text), "vision_config": images}


_VIT = _sizes(intermediate_size=75, image_size=35, patch_size=7)
_DINO = _sizes(mlp_ratio=3, image_size=49, patch_size=7)
_RESNET = {"embedding_size": 12, "hidden_sizes": [20, 36, 44], "depths": [1, 2, 1]}
_TIMM_VIT = {"img_size": 35, "patch_size": 7, "embed_dim": 42, "depth": 2, "num_heads": 3}
_CLASSIFIER = "AutoModelForImageClassification"

# Each one's maker, kind, size of image and settings.
ODD = {
    "vit": (of_transformers, "vit", 35, _VIT | {"hidden_act": "gelu_new", "qkv_bias": False}),
    "vit classifier": (of_transformers, "vit", 35, _VIT | {"model": _CLASSIFIER}),
    "dinov2": (of_transformers, "dinov2", 35, _DINO),
    "dinov2 enlarged": (of_transformers, "dinov2", 63, _DINO | {"model": _CLASSIFIER}),
    "registers": (of_transformers, "dinov2_with_registers", 28, _DINO | {"num_register_tokens": 3}),
    "clip": (of_transformers, "clip", 35, _towers() | {"projection_dim": 26}),
    "clip's images": (of_transformers, "clip_vision_model", 35, _VIT),
    "siglip": (of_transformers, "siglip", 35, _towers(projection_size=42)),
    "siglip's images": (of_transformers, "siglip_vision_model", 35, _VIT),
    "naflex": (of_transformers, "siglip2", 35, _towers({"num_patches": 25}, projection_size=42)),
    "resnet": (of_transformers, "resnet", 45, _RESNET | {"downsample_in_bottleneck": True}),
    "basic resnet": (of_transformers, "resnet", 45, _RESNET | {"layer_type": "basic"}),
    "timm vit": (of_timm, "vit_tiny_patch16_224", 35, _TIMM_VIT | {"mlp_ratio": 1.5}),
    "timm registers": (of_timm, "vit_small_patch14_reg4_dinov2", 35, _TIMM_VIT),
    "timm clip": (of_timm, "vit_base_patch16_clip_quickgelu_224", 35, _TIMM_VIT),
    "timm siglip": (of_timm, "vit_base_patch16_siglip_224", 35, _TIMM_VIT),
    "timm resnet": (of_timm, "resnet26", 45, {"channels": [5, 7, 9, 11]}),
    "timm resnet-d": (of_timm, "resnet18d", 64, {"channels": [12, 20, 28, 36]}),
    "mobilenet small": (of_timm, "mobilenetv3_small_050", 70, {}),
    "mobilenet large": (of_timm, "mobilenetv3_large_075", 70, {}),
}


def odd(name, folder, **changes):
    make, kind, size, settings = ODD[name]
    return make(folder / "checkpoint", kind, size, **settings | changes)
