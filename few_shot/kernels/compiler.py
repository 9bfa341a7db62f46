"""How the kernels are compiled, and where the result is kept."""

import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from few_shot.settings import cache_path

# The kernels allocate nothing, so they can do without Numba's reference counting.
_FLAGS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_INTERNAL = {**_FLAGS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def _cache_folder() -> Path:
    # Numba notices a change to a kernel's own file, but not to the files that it calls into.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return cache_path() / "kernels" / hashlib.sha256(sources).hexdigest()[:12]


CACHE_FOLDER = _cache_folder()


def kernel(function: Callable[..., None]) -> Any:
    """A function that Python calls. It is compiled on first use, and cached on disk."""
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(CACHE_FOLDER)
    try:
        return numba.njit(cache=True, no_cfunc_wrapper=True, **_FLAGS)(function)
    finally:
        numba.config.CACHE_DIR = theirs


def routine(function: Callable[..., Any]) -> Any:
    """A function that kernels call."""
    return numba.njit(**_INTERNAL)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A routine that is compiled into each caller, where its constant arguments fold away."""
    return numba.njit(forceinline=True, **_INTERNAL)(function)


@functools.cache
def _explain_the_wait() -> None:
    logging.getLogger(__name__).info(
        "Compiling the CPU kernels for this machine. Only the first run waits for this."
    )


class _CompilationListener(event.Listener):
    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith(__package__):
            _explain_the_wait()

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationListener())
