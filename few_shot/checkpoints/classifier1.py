"""Classifier format 1, which was one safetensors file, as the rows of the present format."""

import io
import json
import zlib
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from few_shot.checkpoints.migrations import migrated_card
from few_shot.storage import packed, read_tensors

_LISTED = ("name", "path", "number", "file_hash", "pixel_hash", "blank")
_DARK = 70  # The brightest that a 14-bit image's thumbnail was, when read as one of 16.

Row = tuple[str, Any, bytes]


def is_one(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get("card", "null"))
    except (OSError, ValueError, RecursionError, safetensors.SafetensorError):
        return False
    return isinstance(header, dict) and header.get("kind") == "classifier"


def as_rows(path: Path) -> dict[str, list[Row]]:
    """By table. The ids follow from the file, so that all who read it agree on them."""
    tensors, header = read_tensors(path)
    if (crc := header.pop("crc32")) != _checksum(tensors, header):
        raise ValueError("its checksum is wrong")
    sizes, pictures = tensors["thumbnail_sizes"], tensors["thumbnails"]
    thumbnails = [_bare(each.tobytes()) for each in np.split(pictures, sizes.cumsum())[:-1]]
    ids = {label: f"c{place}" for place, label in enumerate(header["classes"])}
    used = {example["label"] for example in header["examples"]}
    rows: dict[str, list[Row]] = {"classes": [], "examples": [], "features": []}
    for place, (label, key) in enumerate(ids.items()):
        vector = tensors["names"][place] if "names" in tensors else np.zeros(0)
        data = vector.astype("<f4").tobytes() if vector.any() else b""
        rows["classes"].append((key, {"label": label, "by_name": label not in used}, data))
    for example, found, picture in zip(
        header["examples"], tensors["features"], thumbnails, strict=True
    ):
        key, (form, data) = f"e{example['number']}", packed(found)
        entry = {name: example[name] for name in _LISTED}
        entry |= {"class": ids[example["label"]], "origin": _origin(example, ids)}
        rows["examples"].append((key, entry, b""))
        rows["features"].append((key, form, data + picture))
    names = [name for name in tensors if name.startswith("model/") or name in ("centre", "levels")]
    rows["weights"] = [(name, *packed(tensors[name])) for name in names]
    facts = {"model": _model(header["model"], thumbnails), "lineage": str(crc), "revision": "1"}
    rows["facts"] = [(name, x, b"") for name, x in (header["settings"] | facts).items()]
    return rows


def _model(entry: dict[str, Any], thumbnails: list[bytes]) -> dict[str, Any]:
    """Queries must be read as the examples were. 16 was also the depth that nobody gave."""
    from PIL import Image

    card = {**migrated_card(entry["card"], entry["card"]["format"]), "format": 3}
    depth = entry["card"]["images"].get("bit_depth", 16)
    if depth == 16 and all(np.array(Image.open(io.BytesIO(x))).max() > _DARK for x in thumbnails):
        depth = None
    return entry | {"card": card | {"images": card["images"] | {"version": 1, "bit_depth": depth}}}


def _origin(example: dict[str, Any], classes: Container[Any]) -> Any:
    """An example from a folder was named by its path within that, and any other as it was given."""
    name, path = example["name"], example["path"]
    if not path or Path(path).as_posix().startswith(name.partition(" (")[0]):
        return None
    folder = name.partition("/")[0]
    return folder if folder in classes else ""


def _bare(thumbnail: bytes) -> bytes:
    """Without the comment that it took over from its image."""
    from PIL import Image

    if "comment" not in (image := Image.open(io.BytesIO(thumbnail))).info:
        return thumbnail
    image.save(file := io.BytesIO(), "JPEG", quality="keep", comment=b"")
    return file.getvalue()


def _checksum(tensors: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> int:
    checksum = zlib.crc32(json.dumps(header, sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(np.ascontiguousarray(tensors[name]).reshape(-1).data, checksum)
    return checksum
