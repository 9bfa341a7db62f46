"""Convert weights between .safetensors, .pdparams and .pth."""

import argparse
import sys
from collections.abc import Sequence

from few_shot import cli
from few_shot.checkpoints.flags import add_model_arguments, model_options
from few_shot.convert import convert


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("convert", __doc__, argv)
    add_model_arguments(parser)
    parser.add_argument("out", metavar="OUT", help="a .safetensors, .pdparams or .pth path")
    return cli.run(parser, _convert)


def _convert(arguments: argparse.Namespace) -> None:
    options = model_options(arguments)
    print(f"Wrote {convert(arguments.model, arguments.out, arguments.method, **options)}")


if __name__ == "__main__":
    sys.exit(main())
