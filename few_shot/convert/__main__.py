"""Convert weights between .safetensors, .pdparams and .pth."""

import argparse
import sys
from collections.abc import Sequence

from few_shot import cli
from few_shot.checkpoints.flags import add_model_arguments
from few_shot.convert import convert
from few_shot.methods import OPTION_CLASSES


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.new_parser("convert", __doc__)
    add_model_arguments(parser)
    parser.add_argument("out", metavar="OUT", help="a .safetensors, .pdparams or .pth path")
    return cli.run(parser, _convert, argv)


def _convert(arguments: argparse.Namespace) -> None:
    options = cli.given_options(arguments, OPTION_CLASSES)
    print(f"Wrote {convert(arguments.model, arguments.out, arguments.method, **options)}")


if __name__ == "__main__":
    sys.exit(main())
