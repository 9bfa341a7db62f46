"""The kernels on other numbers of threads, other processors and a cache that fails."""

import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import paddle
import pytest

from few_shot import FewShotError, ops
from few_shot.kernels import buffers, threads
from few_shot.kernels.simd import FEATURES
from tests.ops import blocks

ROOT = Path(__file__).parents[2]


@pytest.fixture
def every_job_threaded(monkeypatch):
    monkeypatch.setattr(threads, "_VALUES_WORTH_A_THREAD", 1)
    monkeypatch.setattr(threads, "_requested", None)


@pytest.mark.parametrize("shape", [(37, 1, 28, 28), (5, 4, 3, 13, 13)])
def test_any_number_of_threads_gives_the_same_bits(every_job_threaded, shape):
    rng = np.random.default_rng(0)
    case = blocks.drawings(rng, shape), blocks.random_weights(rng, shape[-3], [32] * 3, shape[:-4])
    results = set()
    for count in (1, 2, 8, 8):
        ops.set_threads(count)
        arrays = blocks.gradient("kernels", *case) + blocks.curvature("kernels", *case, case[1])
        results.add(b"".join(array.tobytes() for array in arrays))
    assert len(results) == 1


def test_inference_gives_the_same_bits_however_the_images_are_shared(every_job_threaded):
    rng = np.random.default_rng(0)
    images = blocks.drawings(rng, (37, 1, 28, 28))
    weights = blocks.leaves(blocks.random_weights(rng, 1, [32] * 3), "float32")
    results = set()
    for count in (1, 2, 8):
        ops.set_threads(count)
        with paddle.no_grad():
            maps, _ = blocks.run_blocks(images, weights, [(np.zeros(32), np.ones(32))] * 3)
        results.add(maps.numpy().tobytes())
    assert len(results) == 1


def test_each_item_runs_once_and_an_error_reaches_the_caller(every_job_threaded):
    ops.set_threads(8)
    visits = np.zeros(101, int)

    def kernel(start, stop, failing):
        visits[start:stop] += 1
        if start <= failing < stop:
            raise ZeroDivisionError

    threads.run(kernel, len(visits), 1000, -1)
    assert (visits == 1).all()
    with pytest.raises(ZeroDivisionError):
        threads.run(kernel, len(visits), 1000, 50)


def test_a_bad_number_of_threads():
    with pytest.raises(FewShotError, match="--threads must be from 1"):
        ops.set_threads(0)


def test_memory_is_recycled_only_when_no_view_is_left():
    first = buffers.empty((1237, 3))
    address, view = first.ctypes.data, first[5:]
    del first
    assert buffers.empty((1237, 3)).ctypes.data != address
    del view
    assert buffers.empty((1237, 3)).ctypes.data == address


def python(*arguments, timeout=None, **variables):
    environment = os.environ | variables
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, env=environment, cwd=ROOT, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_freeing_a_tensor_does_not_block_other_threads():
    script = """
import threading, weakref
import numpy as np
from few_shot.ops.tensors import as_tensor

others, array = [as_tensor(np.ones(3))], np.ones(3, np.float32)
thread = threading.Thread(target=others.clear)
weakref.finalize(array, lambda: (thread.start(), thread.join(), print("freed")))
tensor = as_tensor(array)
del array, tensor
"""
    assert "freed" in python("-c", script, timeout=120)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs an affinity mask")
def test_the_default_is_the_cores_that_the_process_may_use():
    script = """
import os
os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
from few_shot.kernels.threads import thread_count
print(thread_count())
"""
    assert python("-c", script).split() == ["1"]


@pytest.mark.slow
def test_a_processor_without_wide_vectors():
    python("-m", "pytest", "-q", "tests/ops/test_kernels.py", NUMBA_CPU_NAME="generic")


@pytest.mark.skipif("+avx2" not in FEATURES, reason="needs a processor with AVX2")
def test_int8_without_vnni():
    limited = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    found = python("-m", "pytest", "-q", "tests/ops/test_precision.py", "-k", "int8", **limited)
    assert "passed" in found and "skipped" not in found


def run_a_kernel(cache, before=""):
    """What a new process says as it runs a small kernel."""
    script = cache.parent / "kernel.py"
    if not script.exists():
        script.write_text("""
import logging, sys
import numpy as np
from few_shot.kernels.compiler import kernel

def count(out):
    out[0] = 41 + 1

count.__module__ = "few_shot.kernels.probe"
sys.modules[count.__module__] = sys.modules[__name__]
logging.basicConfig(level="INFO")
exec(sys.argv[1])
kernel(count)(out := np.zeros(1))
print(out[0])
""")
    variables = {"FEW_SHOT_CACHE": str(cache), "NUMBA_CACHE_LOCATOR_CLASSES": ""}
    said = python(script, before, PYTHONPATH=str(ROOT), **variables)
    assert said.startswith("42.0")
    return said


@pytest.mark.slow
def test_a_kernel_is_compiled_once_and_again_if_its_cache_is_damaged(tmp_path):
    cache = tmp_path / "cache"
    first = run_a_kernel(cache)
    assert "Compiling" in first
    assert "first run" not in first  # Other work needs other kernels.
    for file in cache.rglob("*.nb[ic]"):
        file.write_bytes(file.read_bytes()[:40])
    assert "Compiling" in run_a_kernel(cache)
    assert "Compiling" not in run_a_kernel(cache)


_FULL_DISK = """
import os
def replace(*paths):
    raise OSError(28, "No space left on device")
os.replace = replace
"""


@pytest.mark.parametrize("fault", ["no folder", "full disk"])
def test_a_cache_that_cannot_be_written_is_a_warning(tmp_path, fault):
    if fault == "no folder":
        (tmp_path / "cache").touch()  # Permissions would not bind root.
    said = run_a_kernel(tmp_path / "cache", _FULL_DISK * (fault == "full disk"))
    assert said.count("Set FEW_SHOT_CACHE to a writable folder") == 1
    assert not list(tmp_path.rglob("*.nb[ic]"))


def test_a_step_of_any_size_keeps_its_memory(monkeypatch):
    def step():
        maps = [buffers.empty((size,)) for size in (300_000, 200_000)]
        del maps
        buffers.empty((1000,))

    for name, value in ("_IDLE_BYTES_TO_SPARE", 0), ("_held", 0), ("_most_in_use", 0):
        monkeypatch.setattr(buffers, name, value)
    monkeypatch.setattr(buffers, "_idle", defaultdict(list))
    step()
    with monkeypatch.context() as patch:
        patch.setattr(buffers, "_allocate", pytest.fail)
        step()
    for size in range(400_000, 4_000_000, 100_000):
        buffers.empty((size,))
    assert buffers._held < 4 * buffers._most_in_use
