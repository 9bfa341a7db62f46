"""MODEL and its flags, for every command that takes one."""

import argparse
from typing import TYPE_CHECKING, Any

from few_shot import checkpoints
from few_shot.cli import Parser
from few_shot.core.registry import METHODS
from few_shot.options import BIT_DEPTH_HELP, PRECISIONS, TIDY_HELP

if TYPE_CHECKING:
    from few_shot.checkpoints.model import Model


def add_model_arguments(parser: Parser, optional: bool = False) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        nargs="?" if optional else None,
        help="a model file, a run folder, a .pdparams or .pth file, a published name such as "
        "photos-v2, or someone's checkpoint as hf:OWNER/NAME or a folder",
    )
    parser.add_choice(METHODS, "another head for MODEL's backbone, or that of a file with no card")
    parser.add_argument(
        "--bit-depth", metavar="N", type=int, help=f"{BIT_DEPTH_HELP} (default: the model's own)"
    )
    parser.add_argument("--tidy", action="store_true", default=None, help=TIDY_HELP)
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        help="of a transformer's products, on a CPU that has it (default: the model's own, which "
        "is int8 for photos and defects, and float32 for the others)",
    )
    parser.add_argument(
        "--resolution",
        metavar="N",
        type=int,
        help="for defects: look at about N by N pixels of each image (default: 448)",
    )
    parser.add_argument(
        "--no-names",
        action="store_true",
        help="for photos: go by the examples alone, and not by the names of their classes too",
    )


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `load_model` that the flags give."""
    options = arguments.own | ({"names": False} if arguments.no_names else {})
    names = "bit_depth", "tidy", "precision", "resolution"
    return {name: vars(arguments)[name] for name in names} | options


def model_from_arguments(arguments: argparse.Namespace, dtype: str | None = "float32") -> "Model":
    options = model_options(arguments)
    return checkpoints.load_model(arguments.model, arguments.method, dtype, **options)
