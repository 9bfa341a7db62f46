"""Recycled arrays. A fresh one costs a page fault every 4 KB, which rivals the arithmetic."""

import math
import threading
import weakref
from collections import defaultdict

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64
_IDLE_BYTES_TO_SPARE = 128 << 20

_idle: defaultdict[int, list[memoryview]] = defaultdict(list)
_lock = threading.Lock()
_held = _most_in_use = 0  # bytes


def empty(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """An aligned array whose memory is reused once nothing refers to it or to a view of it."""
    count = math.prod(shape)
    size = _rounded(count * np.dtype(dtype).itemsize)
    with _lock:
        shelf = _idle[size]
        memory = shelf.pop() if shelf else _allocate(size)
    lease = np.frombuffer(memory, dtype, count)
    weakref.finalize(lease, shelf.append, memory).atexit = False
    return lease.reshape(shape)


def _rounded(size: int) -> int:
    """Up to one of eight steps between powers of two, so that similar sizes share memory."""
    step = max(1 << max(size.bit_length() - 4, 0), _ALIGNMENT)
    return max(-(-size // step), 1) * step


def _allocate(size: int) -> memoryview:
    """A loop that has settled never gets here. Work of a new shape lets the old shape's memory go.

    Not what one step needs, however large: it would be let go, and faulted in again, every step.
    """
    global _held, _most_in_use
    idle = sum(each * len(shelf) for each, shelf in _idle.items())
    _held += size
    _most_in_use = max(_most_in_use, _held - idle)
    if idle > max(_IDLE_BYTES_TO_SPARE, 2 * _most_in_use):
        _held -= idle
        for shelf in _idle.values():
            shelf.clear()
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw.data[start : start + size]
