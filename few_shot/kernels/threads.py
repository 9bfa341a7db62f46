"""Spreading a kernel over threads.

A kernel takes a range of items and writes only to those items' own outputs. Sums over items are
taken afterwards, in order. So neither the number of threads nor their timing changes a result.
"""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from few_shot.kernels import buffers

# Waking a thread takes about as long as touching this many values.
_VALUES_WORTH_A_THREAD = 150_000
_RANGES_PER_THREAD = 4

_requested: int | None = None
_this_thread = threading.local()


def set_thread_count(count: int | None) -> None:
    global _requested
    _requested = count


def thread_count() -> int:
    return _requested or _usable_cores()


@functools.cache
def _usable_cores() -> int:
    import joblib

    return joblib.cpu_count()  # It heeds the affinity mask and a container's quota.


@functools.lru_cache(maxsize=1)
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(workers, "few-shot-kernel")


def run(
    kernel: Callable[..., None],
    items: int,
    cost: int,
    *args: Any,
    scratch: int = 0,
    slow_start: bool = False,
) -> None:
    """Cover `range(items)` by calls of `kernel(start, stop, *args)`.

    `cost` is about how many values the whole job touches. With `scratch`, each call also gets an
    array of that many floats as its last argument. `slow_start` says that each call has much to set
    up, so a thread gets one long range. A job inside a shared one stays on its thread.
    """
    nested = getattr(_this_thread, "sharing", False)
    threads = 1 if nested else max(min(thread_count(), items, cost // _VALUES_WORTH_A_THREAD), 1)
    whole = slow_start or threads == 1
    step = max(-(-items // threads) if whole else items // (threads * _RANGES_PER_THREAD), 1)
    starts = iter(range(0, items, step))

    def work() -> None:
        own = (buffers.empty((scratch,)),) if scratch else ()
        _this_thread.sharing = nested or threads > 1
        try:
            for start in starts:
                kernel(start, min(start + step, items), *args, *own)
        finally:
            _this_thread.sharing = nested

    helpers = [_pool(thread_count() - 1, os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        if started := [helper for helper in helpers if not helper.cancel()]:
            wait(started)
    for helper in started:
        helper.result()
