"""A backbone that is named by someone's checkpoint. Its options say all that the files said."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from few_shot.backbones._mobilenet import MobileNetForm
from few_shot.backbones._residual import ResNetForm
from few_shot.backbones._vision_transformer import TransformerForm
from few_shot.core.registry import Part, Published, configured
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings
from few_shot.options import Options

_FORMS: dict[str, Any] = {x.__name__: x for x in (TransformerForm, ResNetForm, MobileNetForm)}


@dataclass(frozen=True)
class CheckpointOptions(Options):
    """checkpoint: JSON with the network's `form`, its `images`, its `config` and its `hashes`."""

    checkpoint: str = ""


def describe(form: Any, images: dict, config: dict, hashes: dict[str, str]) -> dict[str, str]:
    """The options."""
    parts = {"network": type(form).__name__, "form": form._asdict(), "images": images}
    return {"checkpoint": json.dumps(parts | {"config": config, "hashes": hashes})}


@cache
def part_of(name: str, checkpoint: str = "") -> Part:
    if not checkpoint:
        return Part(name, None, CheckpointOptions, name)
    try:
        parts = json.loads(checkpoint)
        form, images = _FORMS[parts["network"]](**parts["form"]), ImageSettings(**parts["images"])
        published = Published(images, name, parts["hashes"], parts["config"])
        return configured(name, name.partition("@")[0], form, published, CheckpointOptions)
    except (ValueError, KeyError, TypeError) as error:
        raise FewShotError(f"The checkpoint's description is wrong ({error}).") from error
