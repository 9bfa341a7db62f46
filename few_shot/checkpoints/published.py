"""Where published weights lie: the package's own models, and those of the pretrained backbones."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from few_shot.cache import file_hash
from few_shot.checkpoints.hub import PREFIX, Repository
from few_shot.core.registry import BACKBONES, Part, Published
from few_shot.errors import FewShotError
from few_shot.settings import data_path

log = logging.getLogger(__name__)

FILE = "model.safetensors"
WEIGHT_FILES = FILE, "pytorch_model.bin"
IMAGE_TOWER, TEXT_TOWER = "vision_model", "text_model"

_PACKAGE = Path(__file__).resolve().parents[1]


def published_folder() -> Path:
    """Inside an installed package, or beside it in a checkout."""
    folder = _PACKAGE / "pretrained"
    return folder if folder.is_dir() else _PACKAGE.parent / "pretrained"


def published_models() -> dict[str, Path]:
    """Each name's file."""
    return {path.stem: path for path in sorted(published_folder().glob("*.safetensors"))}


def pretrained_backbones() -> dict[str, Published]:
    return {part.name: part.published for part in BACKBONES.at_hand() if part.published}


def pretrained_file(part: Part | str, file: str = IMAGE_TOWER, beside: Path | None = None) -> Path:
    """A file of its source, or one that holds a tower. It is downloaded once, and checked.

    `beside` is the file that the backbone's weights came from, whose folder comes first.
    """
    part = BACKBONES[part] if isinstance(part, str) else part
    source, hashes = _source_of(part)
    name = _whole_file(part, file)
    if beside and (near := beside if name != file else beside.with_name(file)).is_file():
        return near
    if not source.startswith(PREFIX):
        return _local_file(part, Path(source), name)
    hub, own = _repository(part), own_copy(part, name)
    if own.is_file():
        if file_hash(own) != hashes.get(name, file_hash(own)):
            raise FewShotError(
                f"{own} is damaged, or is not the file that {part.name} names. Replace it with "
                f"{hub.address_of(name)}. To use other weights, give their folder as MODEL."
            )
        return own
    remedy = (
        f"Or get {hub.address_of(name)} and save it as {own}. FEW_SHOT_BACKBONES chooses another "
        f"folder than {own.parents[1]}."
    )
    for _ in range(2):  # The first may be a copy that was damaged in the cache.
        found = file_at_hand(part, file) or _downloaded(part, file, remedy)
        wanted = hashes.get(file if found == hub.tower_file(file) else name)
        if not wanted or file_hash(found) == wanted:
            return found
        with suppress(OSError):
            found.resolve().unlink()
            found.unlink()
    raise FewShotError(
        f"The {name} that was downloaded for {part.name} has the wrong SHA-256, and is not used. "
        f"Try again, or set HF_ENDPOINT to another mirror. {remedy}"
    )


def file_at_hand(part: Part, file: str = IMAGE_TOWER) -> Path | None:
    """For a source on the Hub: as `pretrained_file`, but unchecked, and with no download."""
    if not _source_of(part)[0].startswith(PREFIX):
        return None
    hub, name = _repository(part), _whole_file(part, file)
    files = own_copy(part, name), hub.cached(name), hub.tower_file(file)
    return next((each for each in files if each and each.is_file()), None)


def own_copy(part: Part, file: str) -> Path:
    folder = os.environ.get("FEW_SHOT_BACKBONES") or data_path() / "backbones"
    name = part.name.removeprefix(PREFIX).partition("@")[0].replace("/", "--")
    return Path(folder).expanduser() / name / file


def _downloaded(part: Part, file: str, remedy: str) -> Path:
    hub, name = _repository(part), _whole_file(part, file)
    if name != file:
        what = "text tower" if file == TEXT_TOWER else "weights"
        log.info("Downloading the %s of %s. This happens once.", what, part.name)
        if file in _source_of(part)[1]:
            with suppress(Exception):  # A mirror may serve only whole files.
                return hub.download_tower(name, file)
    return hub.download(name, remedy)


def _local_file(part: Part, source: Path, name: str) -> Path:
    file = source if source.is_file() else source / name
    if not file.is_file():
        raise FewShotError(f"{part.title} needs {file}, which does not exist. Put it back.")
    if file_hash(file) != _source_of(part)[1].get(name, file_hash(file)):
        raise FewShotError(
            f"{file} has changed since this model was made. Put the earlier one back."
        )
    return file


def _whole_file(part: Part, file: str) -> str:
    if file not in (IMAGE_TOWER, TEXT_TOWER):
        return file
    return next((name for name in WEIGHT_FILES if name in _source_of(part)[1]), FILE)


def _source_of(part: Part) -> tuple[str, dict[str, str]]:
    assert part.published
    return part.published.source, {**part.published.hashes}


def _repository(part: Part) -> Repository:
    return Repository.parse(_source_of(part)[0], is_public=not BACKBONES.is_checkpoint(part.name))
