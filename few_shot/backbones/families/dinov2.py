"""DINOv2 (Oquab et al. 2023), with or without registers, as transformers stores it."""

from few_shot.backbones._vision_transformer import TransformerForm
from few_shot.backbones.families._blueprint import Arrays, Blueprint, Config, prefix_of, renamer
from few_shot.backbones.families._transformers import block_names, blocks_of, grid_of, zero_biases
from few_shot.backbones.families.vit import ATTENTION, EMBEDDINGS

_BLOCK = ["norm1", *ATTENTION, "norm2", "mlp.fc1", "mlp.fc2"]
_SCALES = {"first": "layer_scale1.lambda1", "second": "layer_scale2.lambda1"}


def _of_transformers(config: Config, arrays: Arrays) -> Blueprint:
    config.require(use_swiglu_ffn=False, interpolate_antialias=True, interpolate_offset=0.0)
    for name in "mlp_ratio", "num_register_tokens", "qkv_bias":  # They show in the weights.
        config.take(name, None)
    prefix, usual = (
        prefix_of(arrays, "embeddings.cls_token"),
        {"activation": "gelu", "epsilon": 1e-6},
    )
    blocks = blocks_of(config, arrays, prefix + "encoder.layer.{}.mlp.fc1.weight", usual)
    names = EMBEDDINGS | block_names(_BLOCK, "encoder.layer.{}", blocks.depth, **_SCALES)
    names |= {"0.1.registers": "embeddings.register_tokens", f"{blocks.depth + 1}.0": "layernorm"}
    key, is_later = renamer(names, prefix), config.values["model_type"] != "dinov2"
    patch, grid = grid_of(
        config, arrays[key("0.1.positions")].shape[1] - 1, arrays[key("0.0.weight")]
    )
    registers = arrays[key("0.1.registers")].shape[1] if is_later else 0
    form = TransformerForm(
        blocks._replace(scaled=True), patch, grid, "token", 0, registers, is_later
    )
    added = zero_biases(arrays, [prefix + name for name in names.values()])
    unused = r"^classifier\.|mask_token$" + "|register_tokens$" * (not registers)
    return Blueprint(form, key, unused, added)


LAYOUTS = {"dinov2(_with_registers)?": _of_transformers}
