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


def is_plain_pickle(path: Path) -> bool:
    """True of a Paddle file under a `.pth` name, as a ported script may write."""
    try:
        with path.open("rb") as file:
            start = file.read(32)
    except OSError as error:
        raise damaged(path, error) from error
    return start.startswith(pickle.PROTO) and _OLD_FORMAT_MARK not in start


def read_pth(path: Path) -> StateDict:
    torch = import_extra("torch", "parity", "Reading a .pth file")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about pickle protocols and old formats.
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise any of them.
        refused = re.search(r"GLOBAL (\S+)", str(error))
        if refused and isinstance(error, pickle.UnpicklingError):
            raise forbidden(path, refused[1], _REMEDY) from error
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
