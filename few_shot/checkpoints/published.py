"""Published weights: the package's own models, and those of the pretrained backbones."""

import logging
import os
from collections.abc import Container
from functools import partial
from pathlib import Path
from typing import Any

from paddle import nn

from few_shot.core.registry import BACKBONES, Part
from few_shot.core.weights import load_weights
from few_shot.errors import FewShotError
from few_shot.settings import data_path
from few_shot.storage import read_tensors

log = logging.getLogger(__name__)

FILE = "model.safetensors"

_PACKAGE = Path(__file__).resolve().parents[1]


def published_folder() -> Path:
    """Inside an installed package, or beside it in a checkout."""
    folder = _PACKAGE / "pretrained"
    return folder if folder.is_dir() else _PACKAGE.parent / "pretrained"


def published_models() -> dict[str, Path]:
    """Each name's file."""
    return {path.stem: path for path in sorted(published_folder().glob("*.safetensors"))}


def pretrained_backbones() -> dict[str, Any]:
    """Each one's `Published`, by name."""
    return {part.name: part.published for part in BACKBONES.at_hand() if part.published}


def pretrained_file(name: str, file: str = FILE, beside: Path | None = None) -> Path:
    """The user's own copy if there is one; else the Hub's, which is downloaded once.

    `beside` is the file that the backbone's weights came from, whose folder comes first.
    """
    if beside and (near := beside if file == FILE else beside.with_name(file)).is_file():
        return near
    if (own := _own_copy(name, file)).is_file():
        return own
    from huggingface_hub import hf_hub_download

    # Paddle's handler on the root logger would print a line for each request.
    for client in "httpx", "httpx2":
        logging.getLogger(client).setLevel(logging.WARNING)
    published = pretrained_backbones()[name]
    repository, revision, megabytes = published.repository, published.revision, published.megabytes
    if file == FILE and not local_pretrained_file(name):
        log.info("Downloading %s (%s, %d MB). This happens once.", name, repository, megabytes)
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # The Hub and its HTTP client share no type of error.
        raise FewShotError(
            f"Cannot download {'the weights' if file == FILE else file} of {name} "
            f"({type(error).__name__}). "
            f"Get https://huggingface.co/{repository}/resolve/{revision}/{file} and save it as "
            f"{own}. FEW_SHOT_BACKBONES chooses another folder than {own.parents[1]}."
        ) from error


def local_pretrained_file(name: str) -> Path | None:
    """As `pretrained_file`, but None in place of a download."""
    if (own := _own_copy(name, FILE)).is_file():
        return own
    from huggingface_hub import try_to_load_from_cache

    repository, revision, *_ = pretrained_backbones()[name]
    cached = try_to_load_from_cache(repository, FILE, revision=revision)
    return Path(cached) if isinstance(cached, str) else None


def _own_copy(name: str, file: str) -> Path:
    folder = os.environ.get("FEW_SHOT_BACKBONES") or data_path() / "backbones"
    return Path(folder).expanduser() / name / file


def backbone_with(keys: Container[str]) -> str | None:
    """The pretrained backbone whose published file has such keys, if any."""
    return next((name for name, x in pretrained_backbones().items() if x.telltale in keys), None)


def load_published(backbone: nn.Layer, part: Part, source: Path) -> None:
    published: Any = part.published
    used = read_tensors(source, published.unused)[0]
    backbone.published_file = partial(pretrained_file, part.name, beside=source.absolute())
    remedy = f"Replace {source} with the {FILE} of {published.repository}."
    load_weights(backbone, used, part.name, remedy, published.key, adopt=True)
