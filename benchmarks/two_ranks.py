"""The speed of two one-thread CPU ranks against one, on the same steps, as a table.

Both train on the same episodes in two shards. A time is the median over steps, after the first
epoch, with the drawing of episodes and the exchange of gradients, and without validation.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

WORKLOADS: dict[str, dict[str, Any]] = {
    "ProtoNet, two 60-way episodes": {"method": "proto"},
    "Second-order MAML, 32 tasks": {"method": "maml", "order": 2},
}


def time_steps(folder: Path, steps: int) -> None:
    """Run on every rank. Rank 0 leaves the milliseconds in `folder`."""
    from paddle.distributed import get_rank

    from few_shot.callbacks import Callback
    from few_shot.train import train

    class Clock(Callback):
        def on_epoch_begin(self, epoch: int, logs: dict[str, Any]) -> None:
            self.steps: list[float] = []
            self._last = time.perf_counter()

        def on_batch_end(self, batch: int, logs: dict[str, Any]) -> None:
            now = time.perf_counter()
            self.steps.append(now - self._last)
            self._last = now

    short = {"epochs": 2, "episodes_per_epoch": steps, "val_episodes": 1, "test_episodes": 1}
    shared = {"dataset": "glyphs", "shards": 2, "device": "cpu", "threads": 1, "report": False}
    times, clock = {}, Clock()
    for name, settings in WORKLOADS.items():
        out = folder / settings["method"]
        train(out=out, callbacks=[clock], verbose=False, **short, **shared, **settings)
        times[name] = 1000 * statistics.median(clock.steps)
    if get_rank() == 0:
        (folder / "times.json").write_text(json.dumps(times))


def measure(ranks: int, steps: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--steps", str(steps), "--into", folder]
        if ranks > 1:
            launcher = [sys.executable, "-m", "paddle.distributed.launch", "--host", "127.0.0.1"]
            options = ["--nproc_per_node", str(ranks), "--log_dir", folder]
            command = [*launcher, *options, "--", *command]
        variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return json.loads(Path(folder, "times.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30, help="steps to time (default: 30)")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.into:
        time_steps(arguments.into, arguments.steps)
        return
    one, two = (measure(ranks, arguments.steps) for ranks in (1, 2))
    print("| A step of | One rank, ms | Two ranks, ms | Speed-up |\n|---|---|---|---|")
    for name in WORKLOADS:
        print(f"| {name} | {one[name]:.0f} | {two[name]:.0f} | {one[name] / two[name]:.2f} |")


if __name__ == "__main__":
    main()
