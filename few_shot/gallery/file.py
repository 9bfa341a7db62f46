"""A gallery in a classifier file. A save writes what changed, and keeps what others have saved."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from few_shot.checkpoints import container, packing
from few_shot.checkpoints.container import Store
from few_shot.embed.encoder import Encoder
from few_shot.embed.surface import Surface
from few_shot.errors import FewShotError, some_of
from few_shot.gallery.changes import Changes, changes_between, entry_of, replayed
from few_shot.gallery.example import Example, ExampleClass, new_id, removal_of
from few_shot.gallery.gallery import Gallery
from few_shot.gallery.similarity import SimilarityScale
from few_shot.storage import packed, unpacked

_OWN_FACTS = ("model", "invert", "signature", "lineage", "revision")
_EXAMPLES_AT_ONCE = 2048


class Saved(NamedTuple):
    """A gallery as a file has it."""

    gallery: Gallery
    lineage: str  # changes when the file is written anew
    revision: str  # changes with every save
    signature: str | None = None  # of the encoder that made its features


def read_gallery(path: str | os.PathLike[str], known: Saved | None = None) -> Saved:
    """The model is loaded on first use. With `known`, only what is new is read."""
    with container.reading(path) as store:
        return _read(store, Path(path), known)


def read_original(path: Path, example: Example) -> bytes | None:
    """The uploaded file of an image of the pile."""
    with container.reading(path) as store:
        return next((data for *_, data in store.rows("originals", [example.id])), None)


def save_gallery(
    gallery: Gallery,
    path: str | os.PathLike[str],
    base: Saved | None = None,
    overwrite: bool = False,
    originals: Mapping[str, bytes] | None = None,
) -> Saved:
    """`base` is the state of that file from which `gallery` was edited, if it was.

    The result has the edits that others saved meanwhile. Another classifier's edits are replaced
    only with `overwrite`. `originals` are the files of new images, by their ids.
    """
    model = _model_facts(gallery)
    with container.writing(path) as store:
        facts = store.entries("facts", _OWN_FACTS)
        is_ours = base is not None and not overwrite and base.lineage == facts.get("lineage")
        if base and is_ours and all(facts[name] == model[name] for name in ("model", "invert")):
            stored = _read(store, Path(path), base)
            gallery, before, lineage = (
                replayed(base.gallery, gallery, stored.gallery),
                stored.gallery,
                base.lineage,
            )
        else:
            if facts and not (
                overwrite or (base and is_ours and base.revision == facts["revision"])
            ):
                _refuse_loss(store, gallery, Path(path))
            before, lineage = Gallery(gallery.encoder), new_id()
            _start_anew(store, gallery, model | {"lineage": lineage})
        _write(store, gallery, changes_between(before, gallery))
        store.put("originals", ((key, None, data) for key, data in (originals or {}).items()))
        store.put("facts", [("revision", revision := new_id(), b"")])
    return Saved(gallery, lineage, revision, model["signature"])


def _model_facts(gallery: Gallery) -> dict[str, Any]:
    if "model" not in gallery.inherited:
        encoder = gallery.encoder
        entry = json.loads(json.dumps(packing.describe_model(encoder.model)))
        facts = {"model": entry, "invert": encoder.invert, "signature": encoder.signature}
        gallery.inherited["model"] = facts
    return gallery.inherited["model"]


def _start_anew(store: Store, gallery: Gallery, facts: Mapping[str, Any]) -> None:
    store.delete("originals", [key for key in store.ids("originals") if key not in gallery.by_id])
    for table in {*container.TABLES} - {"originals"}:
        store.delete(table)
    arrays = packing.own_weights(gallery.encoder.model, facts["model"])
    arrays |= {name: np.array(x, np.float64) for name, x in gallery.scale._asdict().items()}
    store.put("weights", ((name, *packed(array)) for name, array in arrays.items()))
    store.put("facts", ((name, value, b"") for name, value in facts.items()))


def _write(store: Store, gallery: Gallery, changes: Changes) -> None:
    def class_row(each: ExampleClass) -> tuple[str, Any, bytes]:
        entry = {"label": each.label, "by_name": each.by_name, "description": each.description}
        vector = each.name_vector
        return each.id, entry, b"" if vector is None else vector.astype("<f4").tobytes()

    def feature_row(example: Example) -> tuple[str, Any, bytes]:
        form, data = packed(example.features)
        surface = example.surface.packed() if example.surface else b""
        form |= {"size": example.size, "surface": len(surface)}
        return example.id, form, data + surface + example.thumbnail

    for table in "examples", "features", "originals":
        store.delete(table, changes.removed)
    store.delete("originals", [each.id for each in changes.updated if not each.in_pile])
    store.delete("classes", changes.removed_classes)
    store.delete("facts", changes.dropped_facts)
    store.put("classes", map(class_row, changes.classes))
    edited = [*changes.added, *changes.updated]
    store.put("examples", ((each.id, entry_of(each, gallery), b"") for each in edited))
    store.put("features", map(feature_row, changes.added))
    store.put("facts", ((name, value, b"") for name, value in changes.facts.items()))


def _read(store: Store, path: Path, known: Saved | None) -> Saved:
    own = store.entries("facts", _OWN_FACTS)
    if known and known.lineage == own["lineage"]:
        if known.revision == own["revision"]:
            return known
        gallery = known.gallery
    else:
        gallery = _empty(store, path, own)
    classes = {
        key: ExampleClass(key, **entry, name_vector=np.frombuffer(data, "<f4") if data else None)
        for key, entry, data in store.rows("classes")
    }
    entries, present = store.entries("examples"), gallery.by_id
    for entry in entries.values():
        key = entry.pop("class")
        entry["label"] = None if key is None else classes[key].label
    kept = [(each, entries[key]) for key, each in present.items() if key in entries]
    edited = [replace(x, **entry) for x, entry in kept if not entry.items() <= _fields(x).items()]
    gallery = gallery.remove(each for key, each in present.items() if key not in entries)
    if classes:
        gallery = gallery.with_classes(classes.values(), only=True).update(edited)
    else:
        gallery = gallery.update(edited).without_classes([*gallery.classes])
    new = [key for key in entries if key not in present]

    def example(key: str, form: Any, data: bytes) -> Example:
        found = unpacked(form, data)
        end, size = found.nbytes + form.get("surface", 0), form.get("size")
        surface = Surface.unpacked(data[found.nbytes : end]) if end > found.nbytes else None
        own: dict[str, Any] = {"features": found, "size": size and tuple(size), "surface": surface}
        return Example(thumbnail=data[end:], id=key, **own, **entries[key])

    rows = (example(*row) for row in store.rows("features", new))
    while batch := [*islice(rows, _EXAMPLES_AT_ONCE)]:  # So that they are never in memory twice.
        gallery = gallery.with_placed(batch)
    if len(gallery.by_id) != len(entries):
        raise ValueError("an example has no features")
    facts = {name: x for name, x in store.entries("facts").items() if name not in _OWN_FACTS}
    gallery = gallery.with_facts(facts, dropped=gallery.facts.keys() - facts.keys())
    return Saved(gallery, own["lineage"], own["revision"], own.get("signature"))


def _fields(example: Example) -> dict[str, Any]:
    return {name: x for name, x in vars(example).items() if name not in ("features", "surface")}


def _empty(store: Store, path: Path, own: Mapping[str, Any]) -> Gallery:
    arrays = store.arrays("weights")
    load = partial(packing.unpack_model, own["model"], arrays, path)
    gallery = Gallery(Encoder(load, invert=own["invert"]))
    parts = (arrays[name].tolist() if name in arrays else () for name in SimilarityScale._fields)
    facts = {name: own.get(name) for name in ("model", "invert", "signature")}
    gallery.inherited |= {"scale": SimilarityScale(*parts), "model": facts}
    return gallery


def _refuse_loss(store: Store, gallery: Gallery, path: Path) -> None:
    """What a fit put there can be had again from its folder. What was done since cannot."""
    classes, examples = store.entries("classes"), gallery.by_id.values()
    ours = {(key, x.label) for x in examples for key in (x.file_hash, x.pixel_hash) if key}
    lost = [
        x["label"] for x in classes.values() if x["by_name"] and x["label"] not in gallery.classes
    ]
    for entry in store.entries("examples").values():
        label = entry["class"] and classes[entry["class"]]["label"]
        is_kept = (entry["file_hash"], label) in ours or (entry["pixel_hash"], label) in ours
        if not is_kept and (entry["origin"] is None or entry["origin"] != label):
            lost.append(entry["name"])
    removed = store.entries("facts")
    lost += [example.name for example in examples if removal_of(example) in removed]
    if lost:
        raise FewShotError(
            f"{path} has {len(lost)} edit(s) that this would undo: "
            f"{some_of([*map(str, lost)], 5)}. Go on from that file, or give another name. To "
            "replace it all the same, add --overwrite (overwrite=True in Python)."
        )
