"""Reduced precision: which one runs on this CPU, and the weights in it."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import partial

import numpy as np
import paddle
from paddle import Tensor

from few_shot.cache import Cache, key_of, most_bytes
from few_shot.kernels.compiler import CACHE_FOLDER
from few_shot.kernels.dense import FORMS, Dense, in_float32, in_int8
from few_shot.kernels.nearest import highest_products
from few_shot.kernels.simd import LANES
from few_shot.kernels.words import HAS_VNNI
from few_shot.ops.choice import kernels_are_on
from few_shot.ops.tensors import as_array

_SAMPLES = 128

_allowed = ContextVar("reduced_precision", default=True)


@contextmanager
def unreduced() -> Iterator[None]:
    token = _allowed.set(False)
    try:
        yield
    finally:
        _allowed.reset(token)


class Products:
    """A network's linear layers in one precision, or in float32 on a CPU that lacks it."""

    def __init__(self, precision: str = "float32") -> None:
        self.precision = precision
        self._packed: dict[Hashable, tuple[tuple, Dense]] = {}
        self._names: dict[tuple, str] = {}

    def __reduce__(self) -> tuple:
        return Products, (self.precision,)  # A copy may wake on another CPU.

    def know(self, weights: Mapping[str, Tensor]) -> None:
        """Each name stands for these very values, so what is made of them can be cached on disk."""
        self._names = {_stamp(x): name for name, x in weights.items() if x.place.is_cpu_place()}

    def dense(self, layer: Hashable, weight: Tensor, bias: Tensor) -> Dense:
        """Packed once, and again when the weight has been trained or replaced."""
        values, shift = as_array(weight), as_array(bias)
        if self.precision == "float32" or self.precision not in FORMS or not _allowed.get():
            return in_float32(values, shift)
        stamp = _stamp(weight), _stamp(bias)
        if layer not in self._packed or self._packed[layer][0] != stamp:
            self._packed[layer] = stamp, _in_int8(values, shift, [*map(self._names.get, stamp)])
        return self._packed[layer][1]


def _stamp(weight: Tensor) -> tuple:
    """Paddle counts neither an optimiser's step nor `set_value` as a new version of a tensor.

    The sample is of neighbours, since the rest may lie unread in a file.
    """
    return weight.data_ptr(), weight.inplace_version, as_array(weight).ravel()[:_SAMPLES].tobytes()


def _in_int8(weight: np.ndarray, bias: np.ndarray, names: list[str | None]) -> Dense:
    if not all(names):
        return in_int8(weight, bias)
    key = key_of(names, CACHE_FOLDER.name, LANES, HAS_VNNI)
    with closing(Cache("weights", most_bytes() // 2)) as cache:
        if stored := cache.get(key):
            return in_int8(weight, bias, np.frombuffer(stored, np.float32))
        cache.put({key: (packed := in_int8(weight, bias)).words.tobytes()})
    return packed


def nearness_to(rows: np.ndarray, precision: str) -> Callable[[np.ndarray], np.ndarray]:
    """From vectors [Q,D] to each one's highest product [Q] with `rows` [S,D]. All are float32."""
    if not kernels_are_on():
        parts = np.array_split(rows, len(rows) // 2048 + 1)
        return lambda vectors: np.max([(vectors @ part.T).max(1) for part in parts], 0)
    form = FORMS[str(arithmetic(precision)[0])]
    return partial(highest_products, rows=form(rows, np.zeros(len(rows), np.float32)))


def arithmetic(precision: str) -> list[object]:
    """What a pass that asks for that precision would really compute in, here and now."""
    is_reduced = kernels_are_on() and _allowed.get() and precision in FORMS
    used = [precision, HAS_VNNI] if is_reduced else ["float32"]
    return [*used, kernels_are_on(), LANES, paddle.get_device()]
