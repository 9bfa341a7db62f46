"""Download and check a data set. For Omniglot, write the reference's tree of rotated images."""

import argparse
import sys
from collections.abc import Sequence

from few_shot import cli, prepare
from few_shot.errors import FewShotError


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("prepare", __doc__, argv)
    parser.add_argument(
        "--dataset", choices=("omniglot", "cifar-fs", "fc100"), default="omniglot", help="to get"
    )
    parser.add_argument(
        "--data",
        metavar="DIR",
        help="DATA_PATH (default: FEW_SHOT_DATA, else the platform's data folder)",
    )
    parser.add_argument(
        "--mirror", metavar="URL", help="a folder on the web that holds the official archives"
    )
    parser.add_argument(
        "--no-tree",
        action="store_true",
        help="only download and check the archives, which is all that training needs",
    )
    parser.add_argument(
        "--runs", action="store_true", help="also get Lake's runs, for `eval --dataset all_runs`"
    )
    return cli.run(parser, _prepare)


def _prepare(arguments: argparse.Namespace) -> None:
    if arguments.dataset != "omniglot":
        from few_shot.prepare.cifar import prepare_cifar

        if arguments.runs:
            raise FewShotError("--runs belongs to Omniglot. Leave it or --dataset out.")
        print(f"CIFAR-100 is ready in {prepare_cifar(arguments.data, mirror=arguments.mirror)}")
        return
    folder = prepare.prepare_omniglot(
        arguments.data, mirror=arguments.mirror, tree=not arguments.no_tree, runs=arguments.runs
    )
    print(f"Omniglot is ready in {folder}")


if __name__ == "__main__":
    sys.exit(main())
