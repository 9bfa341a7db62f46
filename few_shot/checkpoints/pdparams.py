"""Paddle's `.pdparams` files. `paddle.load` is plain `pickle.load`, so it is never called."""

import json
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from few_shot.checkpoints.pickles import ForbiddenObject, PickledArray, load_arrays
from few_shot.checkpoints.state_dict import (
    StateDict,
    checked_state,
    damaged,
    forbidden,
    unwrap,
)
from few_shot.storage import write_atomically

_NAME_TABLE = "StructuredToParameterName@@"
_REMEDY = "Save the weights alone, with paddle.save(model.state_dict(), PATH)."


def read_pdparams(path: Path) -> StateDict:
    try:
        content, card = load_arrays(path.read_bytes())
    except ForbiddenObject as error:
        raise forbidden(path, str(error), _REMEDY) from error
    except Exception as error:  # A damaged pickle can raise any of them.
        raise damaged(path, error) from error
    entries = {name: _array(value) for name, value in unwrap(content, path, _REMEDY).items()}
    entries.pop(_NAME_TABLE, None)
    return checked_state(entries, card or None, path, _REMEDY)


def write_pdparams(path: Path, tensors: Mapping[str, np.ndarray], card: Mapping[str, Any]) -> None:
    entries = {**tensors, **_lstm_aliases(tensors)}
    table = {name: name for name in entries}
    # `paddle.load` stops at the end of the pickle, so a card after it disturbs nobody.
    content = pickle.dumps({**entries, _NAME_TABLE: table}, protocol=4)
    write_atomically(path, content + json.dumps(card).encode())


def without_lstm_aliases(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    aliases = _lstm_aliases(tensors)
    return {
        name: array
        for name, array in tensors.items()
        if name not in aliases or array.tobytes() != aliases[name].tobytes()
    }


def _array(value: Any) -> Any:
    if isinstance(value, tuple) and len(value) == 2:  # Inside a wrapper, Paddle adds a name.
        value = value[1]
    return getattr(value, "array", None) if isinstance(value, PickledArray) else value


def _lstm_aliases(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Paddle lists each weight of an LSTM twice: `weight_ih_l0` is also `0.cell_fw.weight_ih`."""
    aliases = {}
    for name, array in tensors.items():
        if match := re.fullmatch(r"(.*\.)(\w+_[ih]h)_l(\d+)(_reverse)?", name):
            owner, kind, layer, reverse = match.groups()
            aliases[f"{owner}{layer}.cell_{'bw' if reverse else 'fw'}.{kind}"] = array
    return aliases
