"""ViT (Dosovitskiy et al. 2021), as transformers stores it; and timm's plain transformers."""

import numpy as np

from few_shot.backbones._transformer import Blocks
from few_shot.backbones._vision_transformer import TransformerForm
from few_shot.backbones.families._blueprint import (
    Arrays,
    Blueprint,
    Config,
    count_of,
    prefix_of,
    renamer,
    timm_settings,
)
from few_shot.backbones.families._transformers import (
    block_names,
    blocks_of,
    gelu_of,
    grid_of,
    zero_biases,
)

ATTENTION = [f"attention.attention.{name}" for name in ("query", "key", "value")]
ATTENTION += ["attention.output.dense"]
EMBEDDINGS = {
    "0.0": "embeddings.patch_embeddings.projection",
    "0.1.class_token": "embeddings.cls_token",
    "0.1.positions": "embeddings.position_embeddings",
}

_BLOCK = ["layernorm_before", *ATTENTION, "layernorm_after", "intermediate.dense", "output.dense"]
_TIMM_BLOCK = ["norm1", "attn.q", "attn.k", "attn.v", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"]
_TIMM_HEADS = {"tiny": 3, "small": 6, "base": 12, "large": 16, "huge": 16, "so400m": 16}
_TIMM_WITH_TANH = ("base_patch32_siglip", "large_patch16_siglip_512", "so400m_patch16_siglip")
_TIMM_POOLING = {"norm": "norm", "probe": "attn_pool.latent", "inputs": "attn_pool.qkv"}
_TIMM_POOLING |= {"output": "attn_pool.proj", "mlp.norm": "attn_pool.norm"}
_TIMM_POOLING |= {"mlp.expand": "attn_pool.mlp.fc1", "mlp.contract": "attn_pool.mlp.fc2"}


def _of_transformers(config: Config, arrays: Arrays) -> Blueprint:
    """Its pooler counts if the file has one. A classifier has none, and takes the class token."""
    prefix, usual = (
        prefix_of(arrays, "embeddings.cls_token"),
        {"activation": "gelu", "epsilon": 1e-12},
    )
    blocks = blocks_of(config, arrays, prefix + "encoder.layer.{}.intermediate.dense.weight", usual)
    config.require(pooler_act="tanh")
    config.take("pooler_output_size", 0)
    config.take("qkv_bias", True)
    names = EMBEDDINGS | block_names(_BLOCK, "encoder.layer.{}", blocks.depth)
    names |= {f"{blocks.depth + 1}.0": "layernorm", f"{blocks.depth + 1}.1": "pooler.dense"}
    key, pooler = renamer(names, prefix), len(arrays.get(f"{prefix}pooler.dense.bias", ()))
    patch, grid = grid_of(
        config, arrays[key("0.1.positions")].shape[1] - 1, arrays[key("0.0.weight")]
    )
    form = TransformerForm(blocks, patch, grid, "tanh" if pooler else "token", pooler)
    added = zero_biases(arrays, [prefix + name for name in names.values()])
    return Blueprint(form, key, r"^(classifier|decoder)\.|mask_token$", added, size=patch * grid)


def _of_timm(config: Config, arrays: Arrays) -> Blueprint:
    name, is_mapped = config.values["architecture"], "attn_pool.latent" in arrays
    shaping = "img_size", "patch_size", "embed_dim", "depth", "mlp_ratio"
    given = timm_settings(config, "map" if is_mapped else "token", *shaping)
    is_tanh = name.removeprefix("vit_").startswith(_TIMM_WITH_TANH)
    gelu = gelu_of(
        given, "act_layer", "quick_gelu" if "quick" in name else "gelu" + "_tanh" * is_tanh
    )
    heads, depth = (
        given.take("num_heads", _TIMM_HEADS[name.split("_")[1]]),
        count_of(arrays, "blocks.{}.norm1.bias"),
    )
    (hidden, width), positions = arrays["blocks.0.mlp.fc1.weight"].shape, arrays["pos_embed"]
    blocks = Blocks(
        width, depth, heads, hidden, 1e-5 if "clip" in name else 1e-6, gelu, "dinov2" in name
    )
    registers = arrays["reg_token"].shape[1] if "reg_token" in arrays else 0
    if registers:  # Then the class token has no position.
        positions = np.concatenate([0 * positions[:, :1], positions], 1)
    patch, grid = (
        arrays["patch_embed.proj.weight"].shape[-1],
        round((positions.shape[1] - 1) ** 0.5),
    )
    pooling, first_norm = "attention" if is_mapped else "token", "norm_pre.weight" in arrays
    form = TransformerForm(blocks, patch, grid, pooling, 0, registers, True, first_norm)

    names = block_names(_TIMM_BLOCK, "blocks.{}", depth, first="ls1.gamma", second="ls2.gamma")
    names |= {"0.0": "patch_embed.proj", "0.1.class_token": "cls_token", "0.2": "norm_pre"}
    names |= {"0.1.positions": "pos_embed", "0.1.weight": "pos_embed", "0.1.registers": "reg_token"}
    names |= {f"{depth + 1}.{ours}": x for ours, x in (_TIMM_POOLING | {"0": "norm"}).items()}
    added = {"pos_embed": positions[0] if is_mapped else positions}
    for key, array in arrays.items():
        if ".attn.qkv." in key:
            parts = zip("qkv", np.split(array, 3), strict=True)
            added |= {key.replace("qkv", letter): part for letter, part in parts}
        elif key.startswith("attn_pool.q."):
            both = array, arrays[key.replace(".q.", ".kv.")]
            added[key.replace(".q.", ".qkv.")] = np.concatenate(both)
    added |= zero_biases(arrays, ["patch_embed.proj"])
    unused = r"^head\.|\.attn\.qkv\.|^attn_pool\.(q|kv)\."
    return Blueprint(form, renamer(names), unused, added, size=patch * grid)


LAYOUTS = {
    "vit": _of_transformers,
    rf"timm:vit_({'|'.join(_TIMM_HEADS)})_patch\d+_"
    r"((reg4_)?dinov2|(clip_|clip_quickgelu_|siglip_)?\d+)": _of_timm,
}
