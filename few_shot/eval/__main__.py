"""Score a model on episodes of classes that it was not trained on."""

import argparse
import json
import sys
from collections.abc import Sequence

from few_shot import cli
from few_shot.checkpoints.flags import add_model_arguments, model_from_arguments
from few_shot.core.runtime import Runtime
from few_shot.eval.options import EvalOptions
from few_shot.eval.summary import describe_score


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.new_parser("eval", __doc__)
    parser.add_argument("--data", metavar="DIR", help="DATA_PATH (default: FEW_SHOT_DATA)")
    parser.add_argument(
        "--dtype", choices=("float32", "float64"), default="float32", help="to compute in"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--report", metavar="FILE", help="also write an HTML page with plots and the worst mistakes"
    )
    cli.add_option_flags(parser, "protocol", [EvalOptions])
    add_model_arguments(parser)
    cli.add_option_flags(parser, "hardware", [Runtime])
    return cli.run(parser, _evaluate, argv)


def _evaluate(arguments: argparse.Namespace) -> None:
    from few_shot.eval.trial import evaluate_loaded

    score = evaluate_loaded(
        lambda: model_from_arguments(arguments, arguments.dtype),
        arguments.model,
        cli.given_options(arguments, [EvalOptions, Runtime]),
        arguments.data,
        arguments.report,
        verbose=True,
    )
    print(json.dumps(score) if arguments.json else describe_score(score))


if __name__ == "__main__":
    sys.exit(main())
