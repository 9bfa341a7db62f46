"""PyTorch's `.pth` files."""

import io
import json
import pickle
import re
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from few_shot.checkpoints.layouts import ADDED_WEIGHTS
from few_shot.checkpoints.state_dict import (
    StateDict,
    checked_state,
    damaged,
    forbidden,
    unwrap,
)
from few_shot.errors import import_extra
from few_shot.storage import write_atomically

_METADATA_KEY = "few_shot"
_OLD_FORMAT_MARK = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_REMEDY = "Save the weights alone, with torch.save(model.state_dict(), PATH)."

# Training checkpoints often keep scores and settings beside the weights. These are never built.
_PASSED_OVER = [
    "argparse.Namespace",
    "numpy.dtype",
    "numpy.ndarray",
    "pathlib.PosixPath",
    "pathlib.WindowsPath",
    *(f"numpy.{c}.multiarray.{f}" for c in ("core", "_core") for f in ("scalar", "_reconstruct")),
]


class _Inert:
    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def starts_like_pth(start: bytes) -> bool:
    """Whether a file's first few hundred bytes are those of either of PyTorch's formats."""
    return b"/data.pkl" in start if start.startswith(b"PK") else _OLD_FORMAT_MARK in start


def read_pth(path: Path) -> StateDict:
    torch = import_extra("torch", "parity", "Reading a .pth file")
    stand_ins = [(_Inert, name) for name in _PASSED_OVER]
    try:
        # As a stream, since torch.load would go by the suffix of a path.
        with (
            path.open("rb") as file,
            torch.serialization.safe_globals(stand_ins),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")  # They are about pickle protocols and old formats.
            content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise any of them.
        refused = re.search(r"GLOBAL (\S+)", str(error))
        if refused and isinstance(error, pickle.UnpicklingError):
            raise forbidden(path, refused[1], _REMEDY) from error
        if "TorchScript" in str(error):
            raise forbidden(path, "a TorchScript program", _REMEDY) from error
        raise damaged(path, error) from error
    state = unwrap(content, path, _REMEDY)
    try:
        ours = dict(getattr(state, "_metadata", {}).get(_METADATA_KEY, {}))
        card = ours.pop("card", None)
        entries = {name: _array(torch, value) for name, value in {**ours, **state}.items()}
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise damaged(path, error) from error
    return checked_state(entries, card, path, _REMEDY)


def write_pth(path: Path, tensors: Mapping[str, np.ndarray], card: Mapping[str, Any]) -> None:
    torch = import_extra("torch", "parity", "Writing a .pth file")
    state: Any = OrderedDict((name, torch.tensor(array)) for name, array in tensors.items())
    # A strict `load_state_dict` passes over metadata, so what the reference lacks goes there.
    added = {name: state.pop(name) for name in ADDED_WEIGHTS if name in state}
    state._metadata = {_METADATA_KEY: {"card": json.dumps(card), **added}}
    content = io.BytesIO()
    torch.save(state, content)
    write_atomically(path, content.getvalue())


def _array(torch: Any, value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if value.nbytes > value.untyped_storage().nbytes():
        raise ValueError("a tensor claims more values than the file stores")
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
