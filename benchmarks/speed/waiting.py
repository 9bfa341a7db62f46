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


def measured(arguments: list, cache: Path | None = None) -> tuple[float, float, float]:
    """Seconds, CPU seconds, and the peak in MB."""
    environment = os.environ | ({"FEW_SHOT_CACHE": tempfile.mkdtemp(dir=cache)} if cache else {})
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        raise ChildProcessError(f"{command} failed")
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return time.perf_counter() - start, used.ru_utime + used.ru_stime, peak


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
        measured(photos)
        runs = []
        for turn in range(given.rounds):
            for image in queries:  # New bytes, so that the cache does not know their features.
                image.write_bytes(image.read_bytes() + bytes([turn]))
            runs.append([measured(*each) for each in commands.values()])
    medians = np.median(runs, 0)[:, [int(given.cpu_time), 2]]
    print("| Command | Seconds | Against `import paddle` | Peak memory, MB |\n|---|---|---|---|")
    for title, (seconds, peak) in zip(commands, medians, strict=True):
        print(f"| {title} | {seconds:.1f} | {seconds / medians[0, 0]:.1f}× | {peak:.0f} |")
