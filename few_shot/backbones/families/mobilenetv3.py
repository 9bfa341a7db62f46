"""MobileNetV3 (Howard et al. 2019), as timm and Paddle's libraries store it."""

import re
from collections.abc import Callable, Sequence

from few_shot.backbones._mobilenet import Bottleneck, MobileNetForm
from few_shot.backbones.families._blueprint import (
    Arrays,
    Blueprint,
    Config,
    count_of,
    renamer,
    timm_settings,
)
from few_shot.backbones.families._transformers import zero_biases
from few_shot.errors import FewShotError

Pair = tuple[str, str]  # the names of a convolution and its BatchNorm, or of two linear layers
Block = dict[str, Pair]  # by our names for them

# By the number of blocks: those that halve the map, and the first with hardswish.
_SIZES = {11: ((0, 1, 3, 8), 3), 15: ((1, 3, 6, 12), 6)}
_UNUSED = r"^(fc|classifier)\.|num_batches_tracked$"


def _blueprint(
    arrays: Arrays, ends: tuple[Pair, Pair], blocks: Sequence[Block], head: str = "", **form: float
) -> Blueprint:
    if len(blocks) not in _SIZES:
        raise FewShotError(f"A MobileNetV3 has 11 or 15 blocks, and this has {len(blocks)}.")
    (halving, first_smooth), count = _SIZES[len(blocks)], len(blocks)
    units, bottlenecks = {"0": ends[0], f"{count + 1}": ends[1]}, []
    names: dict[str, str] = {}

    def shape(layer: str) -> tuple[int, ...]:
        return arrays[f"{layer}.weight"].shape

    for number, block in enumerate(blocks):
        own = {ours: pair for ours, pair in block.items() if f"{pair[0]}.weight" in arrays}
        excite = dict(zip(("squeeze", "expand"), own.pop("excite", ()), strict=False))
        units |= {f"{number + 1}.{ours}": pair for ours, pair in own.items()}
        names |= {f"{number + 1}.excite.{ours}": name for ours, name in excite.items()}
        (width, _, size, _), outputs = shape(own["depthwise"][0]), shape(own["project"][0])[0]
        sizes = width, size, 1 + (number in halving), shape(excite["squeeze"])[0] if excite else 0
        activation = "hardswish" if number >= first_smooth else "relu"
        bottlenecks.append(Bottleneck("expand" in own, *sizes, outputs, activation))
    names |= {f"{count + 2}.0": head} if head else {}
    linears = [f"{name}.weight" for name in names.values()]
    added = {key: arrays[key][:, :, 0, 0] for key in linears}
    added |= zero_biases(arrays, [head])
    names |= {f"{ours}.{n}": name for ours, pair in units.items() for n, name in enumerate(pair)}
    widths = (shape(name)[0] if name else 0 for name in (ends[0][0], ends[1][0], head))
    built = MobileNetForm(next(widths), bottlenecks, *widths, **form)  # type: ignore[arg-type]
    return Blueprint(built, renamer(names), _UNUSED, added)


def _of_timm(config: Config, arrays: Arrays) -> Blueprint:
    """Its features come after the layer that follows the pooling."""
    timm_settings(config, "avg")

    def block(name: str) -> Block:
        layers = (
            ["conv_pw", "conv_dw", "conv_pwl"]
            if f"{name}.bn3.bias" in arrays
            else ["conv_dw", "conv_pw"]
        )
        pairs = [
            (f"{name}.{layer}", f"{name}.bn{number + 1}") for number, layer in enumerate(layers)
        ]
        own = dict(zip(("expand", "depthwise", "project")[-len(pairs) :], pairs, strict=True))
        return own | {"excite": (f"{name}.se.conv_reduce", f"{name}.se.conv_expand")}

    found = sorted(
        x[1] for key in arrays if (x := re.fullmatch(r"(blocks\.\d\.\d)\.bn1\.bias", key))
    )
    *blocks, last = found
    ends = ("conv_stem", "bn1"), (f"{last}.conv", f"{last}.bn1")
    return _blueprint(arrays, ends, [*map(block, blocks)], "conv_head")


def _paddle_blocks(arrays: Arrays, pair: Callable[[str], Pair], linear: str) -> list[Block]:
    names = {"expand": "expand_conv", "depthwise": "bottleneck_conv", "project": "linear_conv"}
    return [
        {ours: pair(f"blocks.{number}.{name}") for ours, name in names.items()}
        | {"excite": (f"blocks.{number}.mid_se.{linear}1", f"blocks.{number}.mid_se.{linear}2")}
        for number in range(count_of(arrays, pair("blocks.{}.linear_conv")[0] + ".weight"))
    ]


def _of_paddle_vision(_: Config, arrays: Arrays) -> Blueprint:
    """Its features are the pooled map, as it gives them with `num_classes=0`."""

    def pair(name: str) -> Pair:
        return f"{name}.0", f"{name}.1"

    blocks = _paddle_blocks(arrays, pair, "fc")
    return _blueprint(arrays, (pair("conv"), pair("lastconv")), blocks, epsilon=1e-3)


def _of_paddleclas(_: Config, arrays: Arrays) -> Blueprint:
    def pair(name: str) -> Pair:
        return f"{name}.conv", f"{name}.bn"

    ends, blocks = (pair("conv"), pair("last_second_conv")), _paddle_blocks(arrays, pair, "conv")
    return _blueprint(arrays, ends, blocks, "last_conv", gate_slope=0.2)


LAYOUTS = {
    r"timm:mobilenetv3_(small|large)_\d+": _of_timm,
    "paddle:lastconv.0.weight": _of_paddle_vision,
    "paddle:last_second_conv.conv.weight": _of_paddleclas,
}
