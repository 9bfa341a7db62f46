"""Score a model on episodes of classes that it was not trained on, or on your examples."""

import argparse
import json
import sys
from collections.abc import Sequence

from few_shot import cli
from few_shot.checkpoints.flags import add_model_arguments, model_from_arguments
from few_shot.core.runtime import Runtime
from few_shot.errors import FewShotError
from few_shot.eval.protocol import EvalOptions, describe_score
from few_shot.options import flag_name
from few_shot.predict.sources import read_layout


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("eval", __doc__, argv)
    parser.add_argument("--data", metavar="DIR", help="DATA_PATH (default: FEW_SHOT_DATA)")
    parser.add_argument(
        "--dtype", choices=("float32", "float64"), default="float32", help="to compute in"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--report", metavar="FILE", help="also write an HTML page with plots and the worst mistakes"
    )
    parser.add_argument(
        "--support",
        metavar="DIR",
        help="in place of episodes, label each example in a folder, zip or table from the others",
    )
    parser.add_argument("--invert", action="store_true", help="the examples are white on black")
    parser.add_options("protocol", EvalOptions)
    add_model_arguments(parser)
    parser.add_options("hardware", Runtime)
    return cli.run(parser, _evaluate)


def _evaluate(arguments: argparse.Namespace) -> None:
    if arguments.support is not None:
        _leave_one_out(arguments)
    elif arguments.invert:
        raise FewShotError("--invert is for the examples of --support. Leave it out.")
    else:
        _score_episodes(arguments)


def _leave_one_out(arguments: argparse.Namespace) -> None:
    spare = [*cli.given_options(arguments, [EvalOptions]), *["report"] * bool(arguments.report)]
    if spare := [name for name in spare if name != "encoding"]:
        raise FewShotError(
            f"{flag_name(spare[0])} is for scoring on episodes, and --support leaves out one "
            "example at a time. Leave one of the two flags out."
        )
    from few_shot.predict import leave_one_out
    from few_shot.predict.holdout import describe_leave_one_out

    examples = read_layout(arguments.support, getattr(arguments, "encoding", None))
    with Runtime.pick(vars(arguments)).applied():
        model = model_from_arguments(arguments, arguments.dtype)
        score = leave_one_out(model, *examples, invert=arguments.invert, verbose=True)
    print(json.dumps(score) if arguments.json else describe_leave_one_out(score))


def _score_episodes(arguments: argparse.Namespace) -> None:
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
