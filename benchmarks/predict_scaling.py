"""The time and peak memory of `few-shot predict` on folders of more and more images, as a table.

The first row, with one query, is the cost of starting. It needs `pip install psutil`.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from few_shot.checkpoints import Card, new_model, save_model
from few_shot.datasets import draw_glyph
from few_shot.methods import ProtoOptions

WAYS, SHOTS, DISTINCT_QUERIES = 20, 5, 200


def drawing(character: int, hand: int) -> bytes:
    file = io.BytesIO()
    draw_glyph(character, hand).save(file, "PNG")
    return file.getvalue()


def measure(command: list[str | Path]) -> tuple[float, float]:
    """Seconds, and the most megabytes that were seen resident."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stderr=subprocess.PIPE) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        if process.returncode:
            sys.exit(process.stderr.read().decode(errors="replace"))
    return time.perf_counter() - start, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="default: an untrained ProtoNet at 28x28")
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        model = arguments.model or Path(folder, "model.safetensors")
        if not arguments.model:
            save_model(new_model(Card("proto", ProtoOptions())), model)
        support, pile, labels = (Path(folder, name) for name in ("support", "pile", "labels.csv"))
        for character in range(WAYS):
            (support / str(character)).mkdir(parents=True)
            for hand in range(SHOTS):
                (support / str(character) / f"{hand}.png").write_bytes(drawing(character, hand))
        queries = [drawing(index % WAYS, SHOTS + index) for index in range(DISTINCT_QUERIES)]
        command = [sys.executable, "-m", "few_shot.predict", model, "--support", support]
        measure([*command, support, "--csv", labels])  # The kernels may have to be compiled.

        print("| Queries | Seconds | Seconds after starting | Peak memory, MB |\n|---|---|---|---|")
        pile.mkdir()
        written, starting = 0, None
        for count in sorted({1, *arguments.counts}):
            for index in range(written, count):
                (pile / f"{index:07}.png").write_bytes(queries[index % DISTINCT_QUERIES])
            written = count
            seconds, megabytes = measure([*command, pile, "--csv", labels])
            assert labels.read_bytes().count(b"\n") == 1 + count
            starting = starting or seconds
            print(f"| {count:,} | {seconds:.1f} | {seconds - starting:.1f} | {megabytes:.0f} |")


if __name__ == "__main__":
    main()
