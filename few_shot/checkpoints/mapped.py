"""Other people's weights as arrays that lie in their file, and are read where they are used."""

import json
import mmap
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from few_shot.checkpoints.pdparams import read_pdparams
from few_shot.checkpoints.state_dict import damaged, forbidden, unwrap
from few_shot.errors import FewShotError

_BFLOAT16 = np.dtype("<u2")
_TYPES: dict[str, Any] = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": _BFLOAT16, "I64": "<i8"}
_STORAGES = {"Double": "F64", "Float": "F32", "Half": "F16", "BFloat16": "BF16", "Long": "I64"}
_STATISTICS = {"_mean": "running_mean", "_variance": "running_var"}
_REMEDY = "Save its weights as safetensors."


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """Of a safetensors file, PyTorch's zip or a `.pdparams`. Writing to them leaves it alone."""
    if path.suffix == ".pdparams":
        return read_pdparams(path).tensors
    try:
        with path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        arrays = (_of_torch if content[:2] == b"PK" else _of_safetensors)(path, content)
        return {name: _widened(array) for name, array in arrays.items()}
    except FewShotError:
        raise
    except Exception as error:  # A damaged file can raise any of them.
        raise damaged(path, error) from error


def with_torch_statistics(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    parts = ((name.rpartition("."), array) for name, array in arrays.items())
    return {layer + dot + _STATISTICS.get(kind, kind): x for (layer, dot, kind), x in parts}


def header_of(start: bytes) -> tuple[dict[str, Any], int]:
    """Of a safetensors file: each tensor's entry, and where their offsets count from."""
    size = int.from_bytes(start[:8], "little")
    entries = json.loads(start[8 : 8 + size])
    entries.pop("__metadata__", None)
    return entries, 8 + size


def _of_safetensors(path: Path, content: Any) -> dict[str, np.ndarray]:
    with safetensors.safe_open(path, "numpy"):  # It checks the header against the file.
        entries, start = header_of(content)
    if strange := {entry["dtype"] for entry in entries.values()} - _TYPES.keys():
        raise FewShotError(f"{path} has weights of the type {min(strange)}. Save it in float32.")
    return {
        name: np.ndarray(x["shape"], _TYPES[x["dtype"]], content, start + x["data_offsets"][0])
        for name, x in entries.items()
    }


def _of_torch(path: Path, content: Any) -> Mapping[str, np.ndarray]:
    def tensor(storage: np.ndarray, offset: int, shape: Any, steps: Any, *_: object) -> np.ndarray:
        size = storage.itemsize  # NumPy checks that the view lies within the storage.
        return np.ndarray(shape, storage.dtype, storage, offset * size, [x * size for x in steps])

    allowed = {"collections.OrderedDict": OrderedDict, "torch._utils._rebuild_tensor_v2": tensor}
    allowed |= {f"torch.{name}Storage": _TYPES[code] for name, code in _STORAGES.items()}

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if f"{module}.{name}" not in allowed:
                raise forbidden(path, f"{module}.{name}", _REMEDY)
            return allowed[f"{module}.{name}"]

        def persistent_load(self, saved: Any) -> np.ndarray:
            member = archive.getinfo(f"{folder}data/{saved[2]}")
            if member.compress_type != zipfile.ZIP_STORED:
                return np.frombuffer(archive.read(member), saved[1])
            lengths = np.frombuffer(content, "<u2", 2, member.header_offset + 26)  # Of two fields.
            start = member.header_offset + 30 + int(lengths.sum())
            return np.frombuffer(content, "u1", member.file_size, start).view(saved[1])

    with zipfile.ZipFile(path) as archive:
        (folder,) = (
            x.removesuffix("data.pkl") for x in archive.namelist() if x.endswith("data.pkl")
        )
        with archive.open(f"{folder}data.pkl") as file:
            return unwrap(Unpickler(file).load(), path, _REMEDY)


def _widened(array: np.ndarray) -> np.ndarray:
    return (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == _BFLOAT16 else array
