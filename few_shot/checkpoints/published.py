"""Published weights: the package's own models, and those of the pretrained backbones."""

import logging
import os
from collections.abc import Container
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from few_shot import __version__
from few_shot.cache import file_hash, remembered
from few_shot.core.backbone import Backbone, hash_of, sample_of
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
    published = pretrained_backbones()[name]
    own, wanted = own_copy(name, file), published.hashes[file]
    address = f"https://huggingface.co/{published.repository}/resolve/{published.revision}/{file}"
    if own.is_file():
        if file_hash(own) != wanted:
            raise FewShotError(
                f"{own} is damaged, or is not the file that {name} names. Replace it with "
                f"{address}. To use other weights, give their folder as MODEL."
            )
        return own
    if file == FILE and not local_pretrained_file(name):
        log.info("Downloading %s (%d MB). This happens once.", name, published.megabytes)
    remedy = (
        f"Or get {address} and save it as {own}. FEW_SHOT_BACKBONES chooses another folder than "
        f"{own.parents[1]}."
    )
    for _ in range(2):  # The first may be a copy that was damaged in the cache.
        found = hub_file(published.repository, file, published.revision, remedy)
        if file_hash(found) == wanted:
            return found
        with suppress(OSError):
            found.resolve().unlink()
            found.unlink()
    raise FewShotError(
        f"The {file} that was downloaded for {name} has the wrong SHA-256, and is not used. "
        f"Try again, or set HF_ENDPOINT to another mirror. {remedy}"
    )


def hub_file(repository: str, file: str, revision: str, remedy: str) -> Path:
    """From the Hub's cache, or else downloaded into it. No token goes with the request."""
    from huggingface_hub import constants, hf_hub_download

    # Paddle's handler on the root logger would print a line for each request.
    for client in "httpx", "httpx2":
        logging.getLogger(client).setLevel(logging.WARNING)
    try:
        return Path(hf_hub_download(repository, file, revision=revision, token=False))
    except Exception as error:  # The Hub and its HTTP client share no type of error.
        cause = (
            "Offline mode is on: unset HF_HUB_OFFLINE."
            if constants.HF_HUB_OFFLINE
            else ("Check the network, or set HF_ENDPOINT to a mirror of the Hugging Face Hub.")
        )
        raise FewShotError(
            f"Cannot download {file} of {repository} ({type(error).__name__}). {cause} {remedy}"
        ) from error


def local_pretrained_file(name: str) -> Path | None:
    """As `pretrained_file`, but None in place of a download."""
    if (own := own_copy(name, FILE)).is_file():
        return own
    from huggingface_hub import try_to_load_from_cache

    repository, revision, *_ = pretrained_backbones()[name]
    cached = try_to_load_from_cache(repository, FILE, revision=revision)
    return Path(cached) if isinstance(cached, str) else None


def own_copy(name: str, file: str) -> Path:
    folder = os.environ.get("FEW_SHOT_BACKBONES") or data_path() / "backbones"
    return Path(folder).expanduser() / name / file


def backbone_with(keys: Container[str]) -> str | None:
    """The pretrained backbone whose published file has such keys, if any."""
    return next((name for name, x in pretrained_backbones().items() if x.telltale in keys), None)


def load_published(backbone: Backbone, part: Part, source: Path) -> None:
    published: Any = part.published
    used = read_tensors(source, published.unused)[0]
    backbone.published_file = partial(pretrained_file, part.name, beside=source.absolute())
    remedy = f"Replace {source} with the {FILE} of {published.repository}."
    load_weights(backbone, used, part.name, remedy, published.key, adopt=True)
    facts = "weights", part.name, file_hash(source), __version__
    backbone.known_hash = sample_of(backbone), remembered(facts, lambda: hash_of(backbone))
