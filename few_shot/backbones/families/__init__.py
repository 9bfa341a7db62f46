"""How each family of checkpoints describes its network and names its weights. One is one file.

A file has `LAYOUTS`. Each key is a pattern for transformers' `model_type` or, after "timm:", for
timm's `architecture`; or after "paddle:" a weight that tells a Paddle file. Each value is a
function from the config and the weights to a `Blueprint`.
"""

import importlib
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from few_shot.backbones.families._blueprint import Arrays, Blueprint, Config
from few_shot.errors import FewShotError


def blueprint_of(config: Mapping[str, Any], arrays: Arrays) -> Blueprint:
    """A Paddle file has an empty `config`."""
    settings = Config(config)
    if not (read := _reader_of(settings, arrays)):
        raise FewShotError("Its weights are not those of a ResNet or a MobileNetV3.")
    try:
        blueprint = read(settings, arrays)
    except KeyError as error:
        raise FewShotError(
            f"Its weights do not fit its architecture: {error} is missing."
        ) from error
    settings.refuse_rest()
    return blueprint


def is_known(config: Mapping[str, Any], arrays: Arrays) -> bool:
    """It raises for a config that names another architecture."""
    return bool(_reader_of(Config(config), arrays))


def _reader_of(config: Config, arrays: Arrays) -> Callable[[Config, Arrays], Blueprint] | None:
    if not config.values:
        return next((x for key, x in _layouts() if key.removeprefix("paddle:") in arrays), None)
    architecture, kind = config.take("architecture", None), config.take("model_type", None)
    name = f"timm:{architecture}" if architecture else str(kind)
    if read := next((x for pattern, x in _layouts() if re.fullmatch(pattern, name)), None):
        return read
    raise FewShotError(
        f"The architecture {architecture or kind!r} is not supported. Give a checkpoint of one of "
        f"these families: {', '.join(_families())}."
    )


def _families() -> list[str]:
    return [each.name for each in pkgutil.iter_modules(__path__) if not each.name.startswith("_")]


def _layouts() -> Iterator[tuple[str, Any]]:
    for name in _families():
        yield from importlib.import_module(f"{__name__}.{name}").LAYOUTS.items()
