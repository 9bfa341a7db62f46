"""One contestant in a process of its own, which runs a round whenever it is asked to."""

import importlib
import json
import os
import subprocess
import sys
import time
from typing import Any

import psutil

from benchmarks.speed.workloads import Workload
from few_shot.kernels.threads import set_thread_count

# With these, glibc keeps freed memory, which halves PyTorch's time.
KEEP_MEMORY = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(4 << 30))
_REPLY = "reply: "
CPU_TIME = "FEW_SHOT_BENCHMARK_CPU_TIME"
_CLOCK = time.process_time if CPU_TIME in os.environ else time.perf_counter


class Contestant:
    """`framework` is "paddle" or "torch", and `variant` is as its `build` takes it."""

    def __init__(self, work: Workload, framework: str, variant: str) -> None:
        self.framework, self.variant = framework, variant
        self.tuned = framework == "torch" and variant != "float64"
        self.rounds: list[list[float]] = []
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, json.dumps([work, framework, variant])],
            env=os.environ | (KEEP_MEMORY if self.tuned else {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._read()

    def run(self, seconds: float = 0, steps: int = 1) -> None:
        """Time a round that lasts at least that long and has at least that many steps."""
        print(json.dumps([seconds, steps]), file=self._process.stdin, flush=True)
        self.rounds.append(self._read()["milliseconds"])

    def close(self) -> None:
        self._process.communicate()

    def _read(self) -> dict[str, Any]:
        for line in self._process.stdout:
            if line.startswith(_REPLY):
                reply = json.loads(line.removeprefix(_REPLY))
                self.peak, self.resident = reply["peak"], reply["resident"]
                return reply
        raise ChildProcessError(f"{self.framework} ({self.variant}) failed")


def _serve(work: Workload, framework: str, variant: str) -> None:
    module = importlib.import_module(f"benchmarks.speed.{framework}_steps")
    if CPU_TIME in os.environ:
        set_thread_count(1)
    imported = psutil.Process().memory_info().rss
    step = module.build(work, variant, "gpu" if os.environ.get("FEW_SHOT_GPU") == "1" else "cpu")

    def reply(seconds: float, steps: int) -> None:
        times: list[float] = []
        while len(times) < steps or sum(times) < 1000 * seconds:
            start = _CLOCK()
            step()
            times.append(1000 * (_CLOCK() - start))
        used = {"peak": _peak_bytes(), "resident": psutil.Process().memory_info().rss}
        megabytes = {name: (size - imported) / 1e6 for name, size in used.items()}
        print(_REPLY + json.dumps({"milliseconds": times, **megabytes}), flush=True)

    reply(1, 3 if "compile" in variant else 1)  # The warm-up.
    for line in sys.stdin:
        reply(*json.loads(line))


def _peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


if __name__ == "__main__":
    fields, *contestant = json.loads(sys.argv[1])
    _serve(Workload(*fields), *contestant)
