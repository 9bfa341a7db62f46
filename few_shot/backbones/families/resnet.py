"""ResNet (He et al. 2016) and its variant D, as transformers, timm and Paddle store them."""

from collections.abc import Callable, Sequence
from itertools import count, takewhile

from few_shot.backbones._residual import ResNetForm
from few_shot.backbones.families._blueprint import (
    Arrays,
    Blueprint,
    Config,
    count_of,
    prefix_of,
    renamer,
    timm_settings,
)

Pair = tuple[str, str]  # the names of a convolution and of its BatchNorm

_UNUSED = r"^(fc|classifier)\.|num_batches_tracked$"


def _blueprint(
    arrays: Arrays,
    stem: Sequence[Pair],
    stages: Sequence[Sequence[str]],
    unit: Callable[[str, int], Pair],
    shortcut: Callable[[str], Pair],
    averages: bool = False,
    first_stride: int = 1,
    strides_early: bool = False,
) -> Blueprint:
    """`stages` has each block's name. With `averages`, a shortcut averages where it would skip."""
    names, added = {}, {}

    def convolution(ours: str, pair: Pair, stride: int) -> tuple[int, int, int]:
        names.update({f"{ours}.0": pair[0], f"{ours}.1": pair[1]})
        weight = arrays[key := f"{pair[0]}.weight"]
        if averages and stride == 2 and ours.endswith("shortcut"):  # As one convolution.
            added[key] = weight = weight.repeat(2, 2).repeat(2, 3) / 4
        return len(weight), weight.shape[2], stride

    def block(ours: str, theirs: str, stride: int) -> tuple:
        pairs = (unit(theirs, number) for number in count())
        body = [*takewhile(lambda pair: f"{pair[0]}.weight" in arrays, pairs)]
        place = int(len(body) == 3 and not strides_early)
        own = [
            convolution(f"{ours}.body.{n}", x, stride if n == place else 1)
            for n, x in enumerate(body)
        ]
        has_one = f"{shortcut(theirs)[0]}.weight" in arrays
        return own, convolution(f"{ours}.shortcut", shortcut(theirs), stride) if has_one else None

    first = [
        convolution(f"0.{number}", pair, 1 if number else 2) for number, pair in enumerate(stem)
    ]
    rest = [
        [
            block(f"{s + 1}.{b}", x, 1 if b else 2 if s else first_stride)
            for b, x in enumerate(stage)
        ]
        for s, stage in enumerate(stages)
    ]
    return Blueprint(ResNetForm(first, rest), renamer(names), _UNUSED, added)


def _stages(arrays: Arrays, block: Callable[[int, object], str], telltale: str) -> list[list[str]]:
    depths = (count_of(arrays, f"{block(stage, '{}')}.{telltale}") for stage in count())
    return [[block(s, b) for b in range(n)] for s, n in enumerate(takewhile(bool, depths))]


def _of_transformers(config: Config, arrays: Arrays) -> Blueprint:
    config.require(hidden_act="relu", num_channels=3)
    for name in "depths", "embedding_size", "hidden_sizes", "layer_type":  # The weights show them.
        config.take(name, None)

    def pair(name: str) -> Pair:
        return f"{name}.convolution", f"{name}.normalization"

    prefix = prefix_of(arrays, "embedder.embedder.convolution.weight")
    return _blueprint(
        arrays,
        [pair(f"{prefix}embedder.embedder")],
        _stages(
            arrays, f"{prefix}encoder.stages.{{}}.layers.{{}}".format, "layer.0.convolution.weight"
        ),
        lambda block, number: pair(f"{block}.layer.{number}"),
        lambda block: pair(f"{block}.shortcut"),
        first_stride=1 + config.take("downsample_in_first_stage", False),
        strides_early=config.take("downsample_in_bottleneck", False),
    )


def _of_timm(config: Config, arrays: Arrays) -> Blueprint:
    """And of paddle.vision, which has the same names."""
    timm_settings(config, "avg", "layers", "channels", "stem_width")
    deep = [("conv1.0", "conv1.1"), ("conv1.3", "conv1.4"), ("conv1.6", "bn1")]
    averages = "layer2.0.downsample.2.weight" in arrays
    return _blueprint(
        arrays,
        [("conv1", "bn1")] if "conv1.weight" in arrays else deep,
        _stages(arrays, lambda stage, block: f"layer{stage + 1}.{block}", "conv1.weight"),
        lambda block, number: (f"{block}.conv{number + 1}", f"{block}.bn{number + 1}"),
        lambda block: (f"{block}.downsample.{averages:d}", f"{block}.downsample.{averages + 1}"),
        averages,
    )


def _of_paddleclas(_: Config, arrays: Arrays) -> Blueprint:
    def pair(name: str) -> Pair:
        return f"{name}.conv", f"{name}.bn"

    stages: list[list[str]] = []
    for block in map("blocks.{}".format, range(count_of(arrays, "blocks.{}.conv0.conv.weight"))):
        stages += [[]] * (not stages or f"{block}.short.conv.weight" in arrays)
        stages[-1].append(block)
    stem = [pair(f"stem.{number}") for number in range(count_of(arrays, "stem.{}.conv.weight"))]
    return _blueprint(
        arrays,
        stem,
        stages,
        lambda block, number: pair(f"{block}.conv{number}"),
        lambda block: pair(f"{block}.short"),
        averages=len(stem) == 3,
    )


LAYOUTS = {
    "resnet": _of_transformers,
    r"timm:(wide_)?resnet\d+([cdst]|_2)?": _of_timm,
    "paddle:layer1.0.conv1.weight": _of_timm,
    "paddle:blocks.0.conv0.conv.weight": _of_paddleclas,
}
