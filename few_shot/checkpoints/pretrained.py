"""A pretrained backbone's weights, from its files into its layers."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from few_shot import __version__
from few_shot.backbones._text_tower import embed_tokens, tokenise
from few_shot.backbones.families import blueprint_of
from few_shot.backbones.families._blueprint import Blueprint
from few_shot.cache import file_hash, remembered
from few_shot.checkpoints.mapped import read_weights, with_torch_statistics
from few_shot.checkpoints.published import TEXT_TOWER, file_at_hand, pretrained_file
from few_shot.core.backbone import Backbone, hash_of
from few_shot.core.registry import Part
from few_shot.core.weights import load_weights, require_sound, stored_tensors
from few_shot.errors import FewShotError


def load_published(backbone: Backbone, part: Part, source: Path | None = None) -> None:
    """From `source`, or else from the part's own."""
    if not (source or (part.published and part.published.source)):
        return  # Its function has loaded them.
    file, beside = source or pretrained_file(part), source and source.absolute()
    arrays, blueprint = _read(part, file)
    used = {name: x for name, x in arrays.items() if not re.search(blueprint.unused, name)}
    remedy = f"Copy {file} again from its source."
    # The Hub's cache never changes a file, so its weights can stay where they lie.
    is_lasting = file == file_at_hand(part) and (file.is_symlink() or file.stem.endswith("_model"))
    load_weights(backbone, used, part.title, remedy, blueprint.key, adopt=is_lasting, checked=True)

    def checked_hash() -> str:
        require_sound(used, part.title, remedy)
        return hash_of(backbone)

    backbone.know_hash(remembered(hash_key(part, file), checked_hash))
    backbone.embed_texts = partial(embed_texts, part, beside)


def hash_key(part: Part, file: Path) -> object:
    """Under which the hash of the weights that a file gives is remembered."""
    return "weights", part.name, file_hash(file), __version__


def embed_texts(part: Part, beside: Path | None, texts: Sequence[str]) -> np.ndarray:
    """[K, text_features]"""
    file = pretrained_file(part, TEXT_TOWER, beside)
    image_file = pretrained_file(part, beside=beside)
    arrays, blueprint = _read(part, image_file, file)
    remedy = f"Copy {file} again from its source, or add --no-names."
    if not (form := blueprint.text):
        raise FewShotError(f"The text tower of {part.title} is missing. {remedy}")

    def fill(layer: Any, key: Callable[[str], str]) -> None:
        found = {**read_weights(file), **blueprint.added}  # Anew, to let go of what was read.
        used = {name: found[name] for name in map(key, stored_tensors(layer)) if name in found}
        load_weights(layer, used, part.title, remedy, key, adopt=True)

    vocabulary = _vocabulary(part, form.vocabularies, beside)
    tokens, ends = tokenise(texts, vocabulary, len(arrays[form.key("positions")]))
    if tokens.max() >= len(arrays[form.key("tokens")]):
        raise FewShotError(f"{vocabulary} has more tokens than the model. {remedy}")
    return embed_tokens(form, tokens, ends, fill, partial(read_weights, file))


def _vocabulary(part: Part, names: Sequence[str], beside: Path | None) -> Path:
    assert part.published
    pinned = [name for name in names if name in part.published.hashes]
    for name in (pinned or names)[:-1]:
        with suppress(FewShotError):
            return pretrained_file(part, name, beside)
    return pretrained_file(part, (pinned or names)[-1], beside)


def _read(part: Part, *files: Path) -> tuple[dict[str, np.ndarray], Blueprint]:
    assert part.published
    arrays = {name: x for file in dict.fromkeys(files) for name, x in read_weights(file).items()}
    if part.published.config is None:  # A plug-in's, which may leave a classifier out.
        unused = r"^(fc|classifier|head)\."
        return arrays, Blueprint(None, lambda name: name.removeprefix("network."), unused)
    arrays = with_torch_statistics(arrays)
    try:
        blueprint = blueprint_of(part.published.config, arrays)
    except FewShotError as error:
        raise FewShotError(f"Cannot load {files[0]}. {error}") from error
    return {**arrays, **blueprint.added}, blueprint
