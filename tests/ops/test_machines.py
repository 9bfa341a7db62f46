"""The kernels on other numbers of threads, other processors and a damaged cache."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import paddle
import pytest

from few_shot import FewShotError, ops
from few_shot.kernels import buffers, threads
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
from few_shot.ops.kernel_layers import as_tensor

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


@pytest.mark.slow
def test_only_the_first_run_compiles_and_a_damaged_cache_is_rebuilt(tmp_path):
    script = """
import logging, paddle
from few_shot.backbones.conv4 import ConvBlock
logging.getLogger("few_shot").setLevel("INFO")
paddle.seed(0)
print(ConvBlock(1, 32)(paddle.rand([2, 1, 8, 8])).sum().item())
"""
    first, second = (python("-c", script, FEW_SHOT_CACHE=str(tmp_path)) for _ in range(2))
    assert "Only the first run waits" in first
    assert "Compiling" not in second
    for file in tmp_path.rglob("*.nb[ic]"):
        file.write_bytes(file.read_bytes()[:40])
    third = python("-c", script, FEW_SHOT_CACHE=str(tmp_path))
    assert "Compiling" in third
    assert first.split()[0] == second.split()[0] == third.split()[0]
