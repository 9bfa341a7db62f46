"""`few-shot VERB`, the same as `python -m few_shot.VERB`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from few_shot import __version__, cli

VERBS = {
    "prepare": "download Omniglot and write its tree of rotated images",
    "train": "train a method, and score it on unseen classes",
    "eval": "score a model on test episodes, or on your labelled images",
    "fit": "save a classifier, given a few examples of each class",
    "predict": "label images, given a few examples of each class",
    "suggest": "name the images of a pile that are most worth labelling",
    "distill": "teach a small network what a classifier says of a pile",
    "embed": "write images' features to a NumPy file",
    "serve": "serve a classifier over HTTP, with a page on which to teach it",
    "export": "write a graph for ONNX Runtime, Paddle Inference or a browser",
    "convert": "convert weights between .safetensors, .pdparams and .pth",
    "parity": "compare Paddle's numbers with PyTorch's",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "few-shot",
        usage="few-shot VERB [--help] ...",
        description="Few-shot image classification in PaddlePaddle.\n\n"
        + "\n".join(f"  {verb:9}{summary}" for verb, summary in VERBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"few-shot-paddle {__version__}")
    parser.add_argument("verb", choices=VERBS, metavar="VERB", help="one of the above")
    words = cli.own_command_line() if argv is None else list(argv)
    with cli.flushed_output():
        verb = parser.parse_args(words[:1] or ["--help"]).verb
    return importlib.import_module(f"few_shot.{verb}.__main__").main(words[1:])


if __name__ == "__main__":
    sys.exit(main())
