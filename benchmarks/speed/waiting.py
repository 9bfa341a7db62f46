"""Whole commands, against `import paddle` alone: their time, and their peak memory.

It needs Linux or macOS.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.speed.inference import write_photos

DRAWINGS = Path(__file__).parents[2] / "examples/drawings"


# A process starts with its parent's peak, so a small one stands between.
_MEASURING = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, used = os.wait4(child.pid, 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
sys.exit(bool(status))
"""


def measured(arguments: list, cache: Path | None = None) -> tuple[float, float, float]:
    """Seconds, CPU seconds, and the peak in MB."""
    environment = os.environ | ({"FEW_SHOT_CACHE": tempfile.mkdtemp(dir=cache)} if cache else {})
    command = [sys.executable, "-S", "-c", _MEASURING, sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    used, peak = map(float, subprocess.check_output(command, env=environment).split())
    return time.perf_counter() - start, used, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=3, help="the median of these is shown")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")


def run(given: argparse.Namespace) -> None:
    ours = ["-m", "few_shot"]
    with tempfile.TemporaryDirectory() as temporary:
        write_photos(folder := Path(temporary))
        file, queries = folder / "photos.classifier", sorted(folder.glob("queries/*"))[:8]
        measured([*ours, "fit", "photos", "--support", folder / "support", "--out", file])
        drawings = ["drawings", "--support", DRAWINGS / "support", DRAWINGS / "queries"]
        photos = [*ours, "predict", file, *queries]
        commands = {
            "`import paddle`": (["-c", "import paddle"], None),
            "`predict drawings`, five and five, empty cache": (
                [*ours, "predict", *drawings],
                folder,
            ),
            "`predict` of eight photos from a classifier file": (photos, None),
            "The same, empty cache": (photos, folder),
        }
        runs = []
        for _ in range(1 + given.rounds):  # The first fills the caches.
            for image in queries:  # New bytes, so that the cache does not know their features.
                image.write_bytes(image.read_bytes() + os.urandom(8))
            runs.append([measured(*each) for each in commands.values()])
    medians = np.median(runs[1:], 0)[:, [int(given.cpu_time), 2]]
    print("| Command | Seconds | Against `import paddle` | Peak memory, MB |\n|---|---|---|---|")
    for title, (seconds, peak) in zip(commands, medians, strict=True):
        print(f"| {title} | {seconds:.1f} | {seconds / medians[0, 0]:.1f}× | {peak:.0f} |")
