"""The published weights of the pretrained backbones: where they are, and what they are called."""

import logging
import os
import pkgutil
import re
from pathlib import Path

import numpy as np
import safetensors

from few_shot.backbones import BACKBONES, PRETRAINED
from few_shot.errors import FewShotError
from few_shot.models.backbone import Backbone
from few_shot.settings import data_path
from few_shot.storage import read_tensors

FILE = "model.safetensors"

_TELLTALES = {"resnet18": "layer1.0.conv1.weight", "dinov2-small": "embeddings.cls_token"}
_UNUSED = re.compile(r"^fc\.|num_batches_tracked$|mask_token$")


def pretrained_file(name: str) -> Path:
    """The user's own copy if there is one; else the Hub's, which is downloaded once."""
    folder = os.environ.get("FEW_SHOT_BACKBONES") or data_path() / "backbones"
    own = Path(folder).expanduser() / name / FILE
    if own.is_file():
        return own
    from huggingface_hub import hf_hub_download

    # Paddle's handler on the root logger would print a line for each request.
    for client in "httpx", "httpx2":
        logging.getLogger(client).setLevel(logging.WARNING)
    repository, revision, _ = PRETRAINED[name]
    try:
        return Path(hf_hub_download(repository, FILE, revision=revision))
    except Exception as error:  # The Hub and its HTTP client share no type of error.
        raise FewShotError(
            f"Cannot download the weights of {name} ({type(error).__name__}). "
            f"Get https://huggingface.co/{repository}/resolve/{revision}/{FILE} and save it as "
            f"{own}. FEW_SHOT_BACKBONES chooses another folder than {own.parents[1]}."
        ) from error


def backbone_in(path: Path) -> str | None:
    """The pretrained backbone whose published names the file's tensors have, if any."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            keys = set(file.keys())
    except (OSError, safetensors.SafetensorError):
        return None  # Another format, or a damaged file, of which its own reader will tell.
    return next((name for name, key in _TELLTALES.items() if key in keys), None)


def load_published(backbone: Backbone, name: str, source: Path) -> None:
    """Give `backbone` the weights of `name` from a file. Those of a pretraining head are unused."""
    tensors = read_tensors(source)[0]
    published_name = pkgutil.resolve_name(BACKBONES[name].network).published_name
    for ours, weight in backbone.state_dict().items():
        array = tensors.pop(key := published_name(ours), None)
        if array is None or list(array.shape) != list(weight.shape) or not np.isfinite(array).all():
            raise FewShotError(
                f"{source} does not hold the weights of {name}: {key} is missing, misshapen or not "
                f"finite. Replace it with the {FILE} of {PRETRAINED[name].repository}."
            )
        weight.set_value(array.astype(weight.dtype.name.lower(), copy=False))
    # A deeper network of the same family, such as ResNet-34, has all of the same weights too.
    if spare := sorted(key for key in tensors if not _UNUSED.search(key)):
        raise FewShotError(
            f"{source} holds another network than {name}: {spare[0]} is not expected. "
            f"Replace it with the {FILE} of {PRETRAINED[name].repository}."
        )
