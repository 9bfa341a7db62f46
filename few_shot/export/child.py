"""Native code that may abort or chatter runs in a process of its own."""

import re
import subprocess
import sys
from pathlib import Path

_NOISE = re.compile(r"ccache|warnings\.warn|^(\[Paddle2ONNX])?[-\s]*$")
_LINES_SHOWN = 3


class ChildFailed(RuntimeError):
    """Its message ends with the last lines that the process printed."""


def run_python(title: str, arguments: list[str], folder: Path, product: str) -> Path:
    """Run Python in `folder`, and return the file `product`, which it must leave there."""
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    made = folder / product
    if done.returncode == 0 and made.is_file() and made.stat().st_size:
        return made
    # An abort ends in a C++ stack, which would bury the lines that say what was wrong.
    said = done.stdout.partition("C++ Traceback")[0]
    lines = [line.strip() for line in said.splitlines() if not _NOISE.search(line)]
    shown = "".join(f"\n  {line}" for line in lines[-_LINES_SHOWN:])
    raise ChildFailed(f"{title} stopped with status {done.returncode}:{shown}")
