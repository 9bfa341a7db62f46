"""Load the same weights into Paddle and PyTorch, and compare their numbers stage by stage.

Without MODEL, check every method on seeded weights. The exit status is 1 on a mismatch.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from few_shot import cli, parity
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.flags import add_model_arguments, model_from_arguments
from few_shot.errors import FewShotError
from few_shot.methods import METHODS, OPTION_CLASSES, method_options

if TYPE_CHECKING:
    from few_shot.checkpoints.model import Model

# Checked beside each method's defaults, since they run other code.
_VARIANTS: dict[str, list[dict[str, Any]]] = {"matching": [{"fce": True}], "maml": [{"order": 2}]}


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.new_parser("parity", __doc__)
    add_model_arguments(parser, optional=True)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the episode")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return cli.run(parser, _check, argv)


def _check(arguments: argparse.Namespace) -> int:
    if not 0 <= arguments.seed < 2**32:
        raise FewShotError(f"--seed must be from 0 to {2**32 - 1}, not {arguments.seed}.")
    check_model, reports = parity.check_model, []  # First, so that a missing torch is told at once.
    for model in _models(arguments):
        reports.append(check_model(model, arguments.seed))
        if not arguments.json:
            print(reports[-1], end="\n\n", flush=True)
    if arguments.json:
        print(json.dumps({"passed": all(reports), "models": [r.to_json() for r in reports]}))
    return 0 if all(reports) else 1


def _models(arguments: argparse.Namespace) -> Iterator["Model"]:
    from few_shot.parity.samples import seeded_model

    if arguments.model is not None:
        yield model_from_arguments(arguments, dtype=None)
        return
    given = cli.given_options(arguments, OPTION_CLASSES)
    owners = [name for name, each in METHODS.items() if set(given) <= set(each.options.names())]
    if not owners and not arguments.method:
        raise FewShotError("No method has all of those options. Choose one with --method.")
    for method in [arguments.method] if arguments.method else owners:
        for options in [given] if given else [{}, *_VARIANTS.get(method, [])]:
            yield seeded_model(Card(method, method_options(method, options)), arguments.seed)


if __name__ == "__main__":
    sys.exit(main())
