"""What the families of transformers share: their blocks' settings, and their blocks' names."""

from collections.abc import Mapping, Sequence

import numpy as np

from few_shot.backbones._text_tower import TextForm
from few_shot.backbones._transformer import Blocks
from few_shot.backbones.families._blueprint import Arrays, Config, count_of, renamer
from few_shot.errors import FewShotError

_GELUS = {"gelu": "gelu", "quick_gelu": "quick_gelu"}
_GELUS |= dict.fromkeys(("gelu_pytorch_tanh", "gelu_new", "gelu_tanh"), "tanh_gelu")
_OURS = "0.norm 0.query 0.key 0.value 0.output 1.norm 1.expand 1.contract"
_PROJECTIONS = [f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")]

# As CLIP and SigLIP name a block's layers.
CLIP_BLOCK = ["layer_norm1", *_PROJECTIONS, "layer_norm2", "mlp.fc1", "mlp.fc2"]


def block_names(
    theirs: Sequence[str], place: str, depth: int, ours: str = "{1}", **more: str
) -> dict[str, str]:
    """`place` and `ours` are a block's names, given its number from 0 and from 1."""
    names = dict(zip(_OURS.split(), theirs, strict=True))
    names |= {f"{number}.scale.weight": name for number, name in enumerate(more.values())}
    return {
        f"{ours.format(number, number + 1)}.{own}": f"{place.format(number)}.{name}"
        for number in range(depth)
        for own, name in names.items()
    }


def blocks_of(config: Config, arrays: Arrays, expand: str, usual: Mapping[str, object]) -> Blocks:
    """The sizes come from the weights. `expand` is a pattern for each block's widening one."""
    (hidden, width), depth = arrays[expand.format(0)].shape, count_of(arrays, expand)
    config.require(hidden_size=width, num_hidden_layers=depth)
    config.require(intermediate_size=hidden, num_channels=3)
    heads = config.take("num_attention_heads", usual.get("heads", 12))
    if type(heads) is not int or heads < 1 or width % heads:
        raise FewShotError(f"Its num_attention_heads, {heads}, does not divide its width, {width}.")
    activation = gelu_of(config, "hidden_act", usual["activation"])
    return Blocks(
        width, depth, heads, hidden, config.take("layer_norm_eps", usual["epsilon"]), activation
    )


def gelu_of(config: Config, name: str, usual: object) -> str:
    return _GELUS[config.take(name, usual, _GELUS)]


def grid_of(config: Config, positions: int, kernel: np.ndarray) -> tuple[int, int]:
    """The side of a patch, and how many of them lay along a side in pretraining."""
    patch, grid = kernel.shape[-1], round(positions**0.5)
    config.require(patch_size=patch)
    config.take("image_size", 0)
    return patch, grid


def zero_biases(arrays: Arrays, layers: Sequence[str]) -> dict[str, np.ndarray]:
    """For those of the layers that have none."""
    return {
        f"{layer}.bias": np.zeros(len(arrays[f"{layer}.weight"]), np.float32)
        for layer in layers
        if f"{layer}.weight" in arrays and f"{layer}.bias" not in arrays
    }


def text_tower(
    config: Config,
    arrays: Arrays,
    usual: Mapping[str, object],
    head: str,
    vocabularies: Sequence[str],
) -> TextForm | None:
    """Of CLIP or SigLIP, if the file has one."""
    for name in "vocab_size", "max_position_embeddings", "projection_dim", "projection_size":
        config.take(name, 0)
    if f"{head}.weight" not in arrays:
        config.values = {}
        return None
    place = "text_model.encoder.layers.{}"
    blocks = blocks_of(config, arrays, f"{place}.mlp.fc1.weight", usual)
    names = block_names(CLIP_BLOCK, place, blocks.depth, "blocks.{0}") | {
        "tokens": "text_model.embeddings.token_embedding.weight",
        "positions": "text_model.embeddings.position_embedding.weight",
        "end.0": "text_model.final_layer_norm",
        "end.1": head,
    }
    return TextForm(blocks, len(arrays[f"{head}.weight"]), renamer(names), vocabularies)
