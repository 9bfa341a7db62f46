"""CLIP (Radford et al. 2021), as transformers stores it."""

from few_shot.backbones._vision_transformer import TransformerForm
from few_shot.backbones.families._blueprint import Arrays, Blueprint, Config, prefix_of, renamer
from few_shot.backbones.families._transformers import (
    CLIP_BLOCK,
    block_names,
    blocks_of,
    grid_of,
    text_tower,
    zero_biases,
)

_USUAL = {"activation": "quick_gelu", "epsilon": 1e-5}
_TEXT_OFFSET = 0.17  # Its images have cosines of about 0.2 to any text, and 0.3 to their own.


def _of_transformers(config: Config, arrays: Arrays) -> Blueprint:
    """Its features are the projected class token, if the file has the projection."""
    is_whole = config.values["model_type"] == "clip"
    vision, prefix = (
        config.part("vision_config") if is_whole else config,
        prefix_of(arrays, "pre_layrnorm.bias"),
    )
    for each in config, vision:
        each.take("projection_dim", 0)
    place = prefix + "encoder.layers.{}"
    blocks = blocks_of(vision, arrays, f"{place}.mlp.fc1.weight", _USUAL)
    own = {
        "0.0": "embeddings.patch_embedding",
        "0.1.class_token": "embeddings.class_embedding",
        "0.1.positions": "embeddings.position_embedding.weight",
        "0.2": "pre_layrnorm",
        f"{blocks.depth + 1}.0": "post_layernorm",
    }
    names = {ours: prefix + name for ours, name in own.items()}
    names |= block_names(CLIP_BLOCK, place, blocks.depth)
    key = renamer(names | {f"{blocks.depth + 1}.1": "visual_projection"})
    token, positions = key("0.1.class_token"), key("0.1.positions")
    patch, grid = grid_of(vision, len(arrays[positions]) - 1, arrays[key("0.0.weight")])
    added = zero_biases(arrays, [names["0.0"], "visual_projection", "text_projection"])
    added |= {token: arrays[token][None, None], positions: arrays[positions][None]}

    usual = _USUAL | {"heads": 8}
    text = text_tower(
        config.part("text_config"), arrays, usual, "text_projection", ["tokenizer.json"]
    )
    text = text and text._replace(blocks=text.blocks._replace(causal=True))
    projection = len(arrays.get("visual_projection.weight", ()))
    form = TransformerForm(blocks, patch, grid, "projection" if projection else "token", projection)
    form = form._replace(first_norm=True, text=(_TEXT_OFFSET, False) if text else None)
    unused = r"^(text_|logit_|classifier\.)|position_ids$"
    return Blueprint(form, key, unused, added, text, patch * grid)


LAYOUTS = {"clip(_vision_model)?": _of_transformers}
