"""Paddle's `.pdparams` files. `paddle.load` is plain `pickle.load`, so it is never called."""

import io
import json
import pickle
import pickletools
import re
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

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


class ForbiddenObject(pickle.UnpicklingError):
    """The pickle asks for something other than arrays and plain containers."""


class PickledArray:
    """Stands in for an array. NumPy's own constructors trust the sizes and types they are given."""

    array: np.ndarray

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, content = state
        self.array = _from_buffer(content, dtype, shape, "F" if fortran else "C")


class _PickledType:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biuf][1248]", code):
            raise ForbiddenObject(f"an array of the type {code!r}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def _from_buffer(content: bytes, kind: _PickledType, shape: Any = (), order: Any = "C") -> Any:
    return np.frombuffer(content, kind.dtype).reshape(shape, order=order)


_ALLOWED = {
    "numpy.ndarray": PickledArray,
    "numpy.dtype": _PickledType,
    "numpy.core.multiarray._reconstruct": PickledArray,
    "numpy.core.multiarray.scalar": lambda kind, content: _from_buffer(content, kind),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "collections.OrderedDict": OrderedDict,
    "builtins.tuple": tuple,
    "__builtin__.tuple": tuple,
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # bytes, in protocol 2
    "__builtin__.bytes": lambda: b"",
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if wanted not in _ALLOWED:
            raise ForbiddenObject(f"{module}.{name}")
        return _ALLOWED[wanted]


def load_arrays(content: bytes) -> tuple[Any, bytes]:
    """The pickled value, whose arrays may be PickledArrays, and the bytes that follow it."""
    # The unpickler allocates whatever a length or an index claims. This pass allocates nothing.
    scan = io.BytesIO(content)
    for operation, argument, _ in pickletools.genops(scan):
        if operation.name.endswith("PUT") and int(argument or 0) > len(content):
            raise pickle.UnpicklingError("an index is out of range")
    return _ArrayUnpickler(io.BytesIO(content)).load(), scan.read()
