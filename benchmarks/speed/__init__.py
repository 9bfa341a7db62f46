"""Our time against that of PyTorch and of the inference runtimes. The contestants take turns."""

import argparse
import importlib
import platform
from pathlib import Path

PARTS = ("training", "inference", "families", "heads", "waiting", "serving", "verbs")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parts = parser.add_subparsers(required=True, metavar="PART")
    for name in PARTS:
        module = importlib.import_module(f"{__name__}.{name}")
        own = parts.add_parser(name, help=module.__doc__.split("\n")[0], description=module.__doc__)
        own.set_defaults(part=module.run)
        module.add_arguments(own)


def run(given: argparse.Namespace) -> None:
    facts = Path("/proc/cpuinfo")
    lines = facts.read_text().splitlines() if facts.exists() else []
    named = (x.partition(":")[2].strip() for x in lines if x.startswith(("model name", "cpu fam")))
    print("CPU:", ", ".join(dict.fromkeys(named)) or platform.processor(), end="\n\n")
    given.part(given)
