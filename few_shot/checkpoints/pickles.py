"""Reading a pickle of NumPy arrays without running any of its code."""

import io
import pickle
import pickletools
import re
from collections import OrderedDict
from typing import Any

import numpy as np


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
