"""Reduced precision: which one runs on this CPU, and the weights in it."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import paddle
from paddle import Tensor

from few_shot.kernels.dense import FORMS, Dense, Float32
from few_shot.kernels.simd import LANES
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

    def __reduce__(self) -> tuple:
        return Products, (self.precision,)  # A copy may wake on another CPU.

    def dense(self, layer: Hashable, weight: Tensor, bias: Tensor) -> Dense:
        """Packed once, and again when the weight has been trained or replaced."""
        values, shift = as_array(weight), as_array(bias)
        if self.precision == "float32" or self.precision not in FORMS or not _allowed.get():
            return Float32(values, shift)
        # Paddle counts neither an optimiser's step nor `set_value` as a new version of a tensor.
        sample = values.ravel()[:: values.size // _SAMPLES + 1].tobytes()
        stamp = weight.data_ptr(), weight.inplace_version, sample
        if layer not in self._packed or self._packed[layer][0] != stamp:
            self._packed[layer] = stamp, FORMS[self.precision](values, shift)
        return self._packed[layer][1]._replace(bias=shift)


def arithmetic(precision: str) -> list[object]:
    """What a pass that asks for that precision would really compute in, here and now."""
    is_reduced = kernels_are_on() and _allowed.get() and precision in FORMS
    return [precision if is_reduced else "float32", kernels_are_on(), LANES, paddle.get_device()]
