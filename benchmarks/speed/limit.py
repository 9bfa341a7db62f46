"""The most that this machine does in float32 matrix products."""

import time
import timeit

import numba
import numpy as np

from few_shot.kernels import buffers, threads
from few_shot.kernels.matmul import matmul

_SIDE, _SMALL_SIDE, _SMALL_ROWS, _SMALL_PRODUCTS = 2048, 64, 48, 20_000


@numba.njit(nogil=True)
def _small_products(start, stop, x, scratch):
    a, c = (x, 0, _SMALL_SIDE), (scratch, 0, _SMALL_SIDE)
    for _ in range(start, stop):
        matmul(a, 1, a, c, _SMALL_ROWS, _SMALL_SIDE, _SMALL_SIDE, 0)


def matmul_gigaflops(cpu_time: bool) -> float:
    """The better of NumPy on large matrices and our kernel in cache. BLAS may not know the CPU."""
    large, small = np.ones((_SIDE, _SIDE), np.float32), buffers.empty((_SMALL_SIDE**2,))
    small[:], clock = 1, time.process_time if cpu_time else time.perf_counter

    def in_cache() -> None:
        threads.run(_small_products, _SMALL_PRODUCTS, 1 << 40, small, scratch=small.size)

    jobs = {
        _SMALL_PRODUCTS * _SMALL_ROWS * _SMALL_SIDE**2: in_cache,
        _SIDE**3: lambda: large @ large,
    }
    return max(
        2e-9 * products / min(timeit.repeat(job, timer=clock, number=1, repeat=8))
        for products, job in jobs.items()
    )
