"""How the kernels are compiled, and where the result is kept."""

import functools
import hashlib
import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys

from few_shot.settings import cache_path

# The kernels allocate nothing, so they can do without Numba's reference counting.
_FLAGS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
INTERNAL = {**_FLAGS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_CACHE_FAULTS = (OSError, EOFError, pickle.UnpicklingError)


def _cache_folder() -> Path:
    # Numba notices a change to a kernel's own file, but not to the files that it calls into.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return cache_path() / "kernels" / hashlib.sha256(sources).hexdigest()[:12]


CACHE_FOLDER = _cache_folder()


class _Locator(caching.CompileResultCacheImpl._locator_classes[0]):  # type: ignore[misc, unused-ignore]
    """Numba's CACHE_DIR even if it is read-only, where Numba would try the package's own folder."""

    @classmethod
    def from_function(cls, function: Callable[..., None], file: str) -> "_Locator":
        return cls(function, file)


class _CacheFiles(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):
    """A cache that is damaged, read-only or full costs only the time to compile."""

    _impl_class = _CacheFiles

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports all that compiling needs, which takes half a second."""
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except _CACHE_FAULTS:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *entry: Any) -> None:
        try:
            super().save_overload(*entry)
        except _CACHE_FAULTS as error:
            _say_once(
                logging.WARNING,
                f"Cannot keep the compiled kernels in {CACHE_FOLDER} "
                f"({getattr(error, 'strerror', None) or 'it is damaged'}), so the next run will "
                "compile them again. Set FEW_SHOT_CACHE to a writable folder with room.",
            )


def kernel(function: Callable[..., None]) -> Any:
    """A function that Python calls. It is compiled on first use, and cached on disk."""
    compiled = numba.njit(no_cfunc_wrapper=True, **_FLAGS)(function)
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(CACHE_FOLDER)
    try:
        compiled._cache = _Cache(function)  # As `cache=True` does, with Numba's own class.
    finally:
        numba.config.CACHE_DIR = theirs
    return compiled


def routine(function: Callable[..., Any]) -> Any:
    """A function that kernels call."""
    return _for_any_constants(numba.njit(**INTERNAL)(function))


def inline(function: Callable[..., Any]) -> Any:
    """A routine that is compiled into each caller, where its constant arguments fold away."""
    return _for_any_constants(numba.njit(forceinline=True, **INTERNAL)(function))


def _for_any_constants(compiled: Any) -> Any:
    """Numba would compile it again for each value of a constant argument."""
    template = compiled.get_call_template
    compiled.get_call_template = lambda args, keywords: template([*map(_plain, args)], keywords)
    return compiled


def _plain(kind: Any) -> Any:
    if isinstance(kind, numba.types.BaseAnonymousTuple):
        return numba.types.BaseTuple.from_types([*map(_plain, kind)])
    return numba.types.unliteral(kind)


@functools.cache
def _say_once(level: int, message: str) -> None:
    logging.getLogger(__name__).log(level, message)


class _CompilationListener(event.Listener):
    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith(__package__):
            # Each kernel is compiled when it is first needed, so other work may wait again.
            _say_once(logging.INFO, "Compiling CPU kernels that are not in the cache yet.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationListener())
