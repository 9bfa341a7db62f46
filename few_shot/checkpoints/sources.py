"""Someone's checkpoint as a backbone: hf:OWNER/NAME, a folder with a config, or a .pdparams."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from few_shot.backbones._checkpoint import describe
from few_shot.backbones.families import blueprint_of, is_known
from few_shot.backbones.families._blueprint import Config
from few_shot.cache import file_hash
from few_shot.checkpoints.hub import PREFIX, Repository
from few_shot.checkpoints.mapped import read_weights, with_torch_statistics
from few_shot.checkpoints.published import FILE, WEIGHT_FILES
from few_shot.core.registry import BACKBONES, BackboneOptions
from few_shot.errors import FewShotError
from few_shot.images.preparing import FILTERS, ImageSettings

CONFIG, PROCESSORS = "config.json", ("preprocessor_config.json", "processor_config.json")

_HUB_NAME = re.compile(rf"{PREFIX}[\w.-]+(/[\w.-]+)?(@[\w./-]+)?")
_FILTER_NAMES = {number.value: name for name, number in FILTERS.items()}
_HARMLESS = re.compile(
    r"_.*|.*_(type|class)|do_(resize|center_crop|convert_rgb)|crop_pct|default_to_square|device"
    r"|(input_)?data_format|return_tensors|disable_grouping|use_square_size|max_num_patches|patch_size"
)


def is_checkpoint(name: object) -> bool:
    """Whether a MODEL names one that has a config."""
    return str(name).startswith(PREFIX) or os.path.isfile(os.path.join(str(name), CONFIG))  # noqa: PTH113, PTH118


def backbone_of(name: Any) -> BackboneOptions:
    """From what --backbone takes. A checkpoint's name comes out with its revision, or absolute."""
    if not isinstance(name, str | os.PathLike) or not _is_source(name):
        return BackboneOptions(name)
    try:
        source, options = (
            _from_hub(str(name)) if str(name).startswith(PREFIX) else _from_disk(Path(name))
        )
    except FewShotError as error:
        raise FewShotError(f"Cannot load {name}. {error}") from error
    return BackboneOptions(source, own=options)


def _is_source(name: str | os.PathLike[str]) -> bool:
    return str(name) not in [*BACKBONES] and (
        BACKBONES.is_checkpoint(str(name)) or Path(name).exists()
    )


def _from_hub(name: str) -> tuple[str, dict[str, str]]:
    if not _HUB_NAME.fullmatch(name):
        raise FewShotError(
            "Write a checkpoint on the Hub as hf:OWNER/NAME, or hf:OWNER/NAME@REVISION."
        )
    hub = Repository.parse(name)
    config = hub.download(CONFIG, "Check the name too; a gated model needs `hf auth login`.")
    hub = hub._replace(revision=config.parent.name)
    return f"{PREFIX}{hub.name}@{hub.revision}", _described(hub.download, hub.cached, True)


def _from_disk(path: Path) -> tuple[str, dict[str, str]]:
    path = path.absolute()
    if path.suffix == ".pdparams" and path.is_file():
        form = blueprint_of({}, with_torch_statistics(read_weights(path))).form
        images = ImageSettings.imagenet(224, draft=True, filter="bilinear")
        return str(path), describe(form, asdict(images), {}, {FILE: file_hash(path)})

    def at_hand(name: str) -> Path | None:
        return path / name if (path / name).is_file() else None

    def find(name: str) -> Path:
        if not (file := at_hand(name)):
            raise FewShotError(
                f"It has no {name}. Give a checkpoint's whole folder, or a .pdparams."
            )
        return file

    return str(path), _described(find, at_hand, False)


def _described(
    find: Callable[[str], Path], at_hand: Callable[[str], Path | None], is_remote: bool
) -> dict[str, str]:
    def first(names: tuple[str, ...]) -> Path:
        for name in sorted(names, key=lambda each: not at_hand(each)):
            with suppress(FewShotError):
                return find(name)
        return find(names[0])  # It says what is missing.

    config = _json_of(find(CONFIG))
    is_known(config or {"model_type": ""}, {})  # Before the weights are fetched.
    config = {x: value for x, value in config.items() if "label" not in x and not x.startswith("_")}
    weights = first(WEIGHT_FILES)
    blueprint = blueprint_of(config, read_weights(weights))
    if "architecture" in config:
        images = _timm_images(config.get("pretrained_cfg", {}), blueprint.size)
    else:
        processor = _json_of(first(PROCESSORS))
        images = _processor_images(processor.get("image_processor", processor), blueprint.size)
    form, text = blueprint.form, blueprint.text
    if text and not (is_remote or any(map(at_hand, text.vocabularies))):
        form = form._replace(text=None)  # Nothing could turn names into tokens.
    return describe(form, asdict(images), config, {weights.name: file_hash(weights)})


def _timm_images(given: dict[str, Any], size: int) -> ImageSettings:
    config, usual = Config(given), ImageSettings.imagenet(size)
    channels, *sides = config.take("input_size", [3, size, size])
    if channels != 3 or sides[0] != sides[1]:
        raise FewShotError(
            f"Its input_size, {given['input_size']}, is no square of three channels."
        )
    scaling = config.take("mean", [*usual.mean]), config.take("std", [*usual.deviation])
    return _frame(sides[0], *scaling, config.take("interpolation", "bicubic", FILTERS))


def _processor_images(given: dict[str, Any], usual_size: int) -> ImageSettings:
    config = Config(given, _HARMLESS)
    config.require(do_rescale=True, do_pad=False)
    scale = config.take("rescale_factor", 1 / 255) * 255
    size, crop = config.take("size", None), config.take("crop_size", None)
    size = crop if crop and given.get("do_center_crop", True) else size or usual_size
    sides = {x for x in size.values() if x} if isinstance(size, dict) else {*[size]}
    if len(sides) != 1:
        raise FewShotError(f"Its size, {size}, is no square.")
    mean, deviation = (config.take(name, None) or 0.5 for name in ("image_mean", "image_std"))
    if not config.take("do_normalize", True):
        mean, deviation = 0, 1
    mean, deviation = ([round(x / scale, 9) for x in _by_channel(y)] for y in (mean, deviation))
    filter = _FILTER_NAMES[config.take("resample", 2, _FILTER_NAMES)]
    config.refuse_rest()
    return _frame(sides.pop(), mean, deviation, filter)


def _by_channel(value: Any) -> list[float]:
    return value if isinstance(value, list) else [value] * 3


def _frame(size: int, mean: list[float], deviation: list[float], filter: str) -> ImageSettings:
    """The whole frame, also where the checkpoint's own preparation would crop it."""
    return ImageSettings("frame", size, 3, None, True, False, (*mean,), (*deviation,), filter)


def _json_of(file: Path) -> dict[str, Any]:
    try:
        return {**json.loads(file.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise FewShotError(f"Its {file.name} is not a JSON object ({error}).") from error
