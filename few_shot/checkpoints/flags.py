"""MODEL and its flags, for every command that takes one."""

import argparse
from typing import TYPE_CHECKING

from few_shot import checkpoints
from few_shot.backbones import PRETRAINED
from few_shot.cli import add_option_flags, given_options
from few_shot.methods import METHODS, OPTION_CLASSES

if TYPE_CHECKING:
    from few_shot.checkpoints.model import Model


def add_model_arguments(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        nargs="?" if optional else None,
        help="a model file, a run folder, a .pdparams or .pth file, a published name, or a "
        f"pretrained backbone: {' or '.join(PRETRAINED)}",
    )
    parser.add_argument(
        "--method",
        choices=METHODS,
        help="for a backbone (default: baseline), or a file with no card",
    )
    add_option_flags(parser, "method options, in place of the model's own", OPTION_CLASSES)


def model_from_arguments(arguments: argparse.Namespace, dtype: str | None = "float32") -> "Model":
    options = given_options(arguments, OPTION_CLASSES)
    return checkpoints.load_model(arguments.model, arguments.method, dtype, **options)
