"""Measure what the manual states. Each benchmark prints tables in Markdown."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from few_shot.settings import data_path

BENCHMARKS = {
    "photos": "the pretrained models' accuracy on sets of photos",
    "unknown": 'what the answer "unknown" loses and catches',
    "defects": "inspection of parts, beside AnomalyDINO in PyTorch",
    "pile": "what `suggest` and --transductive gain on a pile of unlabelled photos",
    "distill": "small students beside their teacher",
    "gallery": "the cost of edits and queries with up to 100,000 examples",
    "published": "the scores of the models that come with the package",
    "speed": "our time against PyTorch's and the inference runtimes'",
    "scales": "write pretrained/familiarity.json, for a new published model",
}


def main(argv: Sequence[str] | None = None) -> None:
    words = sys.argv[1:] if argv is None else [*map(str, argv)]
    listed = "\n".join(f"  {name:11}{summary}" for name, summary in BENCHMARKS.items())
    form = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = argparse.ArgumentParser("python -m benchmarks", None, f"{__doc__}\n\n{listed}", **form)
    parser.add_argument("name", choices=BENCHMARKS, metavar="NAME")
    name = parser.parse_args(words[:1]).name
    module = importlib.import_module(f"benchmarks.{name}")
    parser = argparse.ArgumentParser(f"python -m benchmarks {name}", None, module.__doc__, **form)
    parser.add_argument("--data", type=Path, default=data_path(), help="default: FEW_SHOT_DATA")
    module.add_arguments(parser)
    module.run(parser.parse_args(words[1:]))


if __name__ == "__main__":
    main()
