"""SigLIP (Zhai et al. 2023) and SigLIP 2 (Tschannen et al. 2025), as transformers stores them."""

import math

from few_shot.backbones._vision_transformer import TransformerForm
from few_shot.backbones.families._blueprint import Arrays, Blueprint, Config, prefix_of, renamer
from few_shot.backbones.families._transformers import (
    CLIP_BLOCK,
    block_names,
    blocks_of,
    grid_of,
    text_tower,
)

_USUAL = {"activation": "gelu_pytorch_tanh", "epsilon": 1e-6}
_POOLING = {
    "norm": "post_layernorm",
    "probe": "head.probe",
    "inputs.weight": "head.attention.in_proj_weight",
    "inputs.bias": "head.attention.in_proj_bias",
    "output": "head.attention.out_proj",
    "mlp.norm": "head.layernorm",
    "mlp.expand": "head.mlp.fc1",
    "mlp.contract": "head.mlp.fc2",
}
_EVEN_ODDS = 0.110  # The cosine at which the first SigLIP's sigmoid gives one half.
_MULTILINGUAL = 100_000  # tokens


def _of_transformers(config: Config, arrays: Arrays) -> Blueprint:
    is_whole = not config.values["model_type"].endswith("_model")
    vision, prefix = (
        config.part("vision_config") if is_whole else config,
        prefix_of(arrays, "head.probe"),
    )
    vision.require(vision_use_head=True)
    blocks = blocks_of(vision, arrays, prefix + "encoder.layers.{}.mlp.fc1.weight", _USUAL)
    names = {"0.0": "embeddings.patch_embedding", "0.1": "embeddings.position_embedding"}
    names |= block_names(CLIP_BLOCK, "encoder.layers.{}", blocks.depth)
    key = renamer(names | {f"{blocks.depth + 1}.{x}": name for x, name in _POOLING.items()}, prefix)
    kernel = arrays[key("0.0.weight")]
    if kernel.ndim == 2:  # NaFlex takes each patch as a row of pixels. We give it a square frame.
        side = round((kernel.shape[1] / 3) ** 0.5)
        kernel = kernel.reshape(-1, side, side, 3).transpose(0, 3, 1, 2)
        vision.take("num_patches", 0)
    patch, grid = grid_of(vision, len(arrays[key("0.1.weight")]), kernel)

    vocabularies = "spiece.model", "tokenizer.model", "tokenizer.json"
    text = text_tower(config.part("text_config"), arrays, _USUAL, "text_model.head", vocabularies)
    form = TransformerForm(blocks, patch, grid, "attention")
    if text and "logit_scale" in arrays:  # Towers that were fetched apart lack it.
        scale, bias = (float(arrays[f"logit_{name}"].item()) for name in ("scale", "bias"))
        offset = round(-bias * math.exp(-scale) - _EVEN_ODDS, 3)
        form = form._replace(text=(offset, len(arrays[text.key("tokens")]) > _MULTILINGUAL))
    added, unused = {key("0.0.weight"): kernel}, r"^(text_model\.|logit_|classifier\.)"
    return Blueprint(form, key, unused, added, text, patch * grid)


LAYOUTS = {"siglip2?(_vision_model)?": _of_transformers}
