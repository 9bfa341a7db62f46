"""Time our steps against tuned PyTorch's."""

import argparse
import os
import statistics
import subprocess
import sys
import time

from benchmarks.speed import growth, race, worker
from benchmarks.speed.limit import matmul_gigaflops
from benchmarks.speed.workloads import WORKLOADS

PARTS = [*WORKLOADS, "eval", "scaling", "long-run"]
EVAL = ["eval", "proto-omniglot", "--k-test", "20", "--episodes", "10000"]


def eval_command(rounds: int) -> str:
    seconds = []
    for _ in range(1 + rounds):  # The first may have to fill the caches.
        start = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "few_shot", *EVAL], capture_output=True)
        if done.returncode:
            return f"The eval command was not measured. {done.stderr.decode()}"
        seconds.append(time.perf_counter() - start)
    return f"`few-shot {' '.join(EVAL)}`: {statistics.median(seconds[1:]):.1f} s"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--quick", action="store_true", help="leave out torch.compile, stock Paddle and float64"
    )
    parser.add_argument(
        "--compile",
        nargs="+",
        choices=WORKLOADS,
        default=[],
        help="but keep torch.compile for these",
    )
    parser.add_argument("--cpu-time", action="store_true", help="on one thread, for a busy machine")


def run(arguments: argparse.Namespace) -> None:
    if arguments.cpu_time:
        os.environ.update({worker.CPU_TIME: "1", "OMP_NUM_THREADS": "1"})

    results = []
    if names := [name for name in arguments.only if name in WORKLOADS]:
        limit = matmul_gigaflops(arguments.cpu_time)
        print(f"The matmul limit: {limit:.0f} GFLOP/s\n\n{race.HEADER}")
        for name in names:
            compiled = name in arguments.compile or not arguments.quick
            results.append(race.race(WORKLOADS[name], arguments.rounds, arguments.quick, compiled))
            print(results[-1].row(limit), flush=True)
        print("", race.CONTEXT_HEADER, *(result.context_row() for result in results), sep="\n")
    if "eval" in arguments.only:
        print("", eval_command(arguments.rounds), sep="\n")
    if "scaling" in arguments.only:
        print("", *growth.scaling_table(arguments.rounds), sep="\n")
    if "long-run" in arguments.only:
        print("", *growth.long_run_table(), sep="\n")
