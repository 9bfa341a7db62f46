"""Tensors from arrays, for code that runs in a loop.

Each `paddle.to_tensor` and `Tensor(...)` leaks two Python objects, in the wrapper that Paddle puts
round the real constructor and in its keywords. These call the real one, by position.
"""

from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from few_shot.installation import require_paddle_version

require_paddle_version(paddle.__version__)

_CPU = paddle.CPUPlace()


def to_tensor(array: Any, dtype: Any = None) -> Tensor:
    """A copy on the present device."""
    if not (isinstance(array, np.ndarray) and paddle.in_dynamic_mode()):
        return paddle.to_tensor(array, dtype)
    place = paddle.framework._current_expected_place_()
    if isinstance(place, paddle.CPUPlace) and not array.flags.c_contiguous:
        tensor = share(array)  # That is a copy already.
    else:
        tensor = _construct(array, place, shared=False)
    return tensor if dtype is None else tensor.astype(dtype)


def handed_over(array: np.ndarray) -> Tensor:
    """As `to_tensor`, of an array that nothing else will use, so that a CPU needs no copy."""
    is_cpu = isinstance(paddle.framework._current_expected_place_(), paddle.CPUPlace)
    return share(array) if is_cpu else to_tensor(array)


def share(array: np.ndarray) -> Tensor:
    """The array's own memory, if it is contiguous."""
    # Not from_dlpack: Paddle frees such a tensor under one global lock while it runs Python, so
    # two threads that free one each can deadlock.
    return _construct(np.ascontiguousarray(array), _CPU, shared=True)


def as_tensor(array: np.ndarray) -> Tensor:
    """As `share`, in float32."""
    return share(np.asarray(array, np.float32, order="C"))


def as_array(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory, unless it is not contiguous."""
    return np.ascontiguousarray(np.from_dlpack(tensor.detach()))


def _construct(array: np.ndarray, place: Any, shared: bool) -> Tensor:
    tensor, construct = Tensor.__new__(Tensor), getattr(paddle, "original_init", Tensor.__init__)
    construct(tensor, array, place, False, shared, "", True)  # Not persistable, and no gradient.
    return tensor
