"""Score a model on episodes of classes that it was not trained on, or on your examples."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import Any

from few_shot import cli
from few_shot.checkpoints.container import is_classifier_file
from few_shot.checkpoints.flags import model_from_arguments
from few_shot.core.registry import METHODS
from few_shot.core.runtime import Runtime
from few_shot.datasets.examples import find_support, read_layout
from few_shot.errors import FewShotError
from few_shot.eval.protocol import EvalOptions, describe_score
from few_shot.eval.seeds import seed_runs
from few_shot.eval.tables import FORMATS, comparison_table
from few_shot.options import flag_name, names_in
from few_shot.predict.flags import (
    add_classifier_arguments,
    classifier_from_arguments,
    examples_from_arguments,
    settings_from_arguments,
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("eval", __doc__, argv)
    parser.epilog = (
        "With --support, or a classifier file as MODEL, it scores the images of --test, or else "
        "labels each example from all the others."
    )
    parser.add_argument("--data", metavar="DIR", help="DATA_PATH (default: FEW_SHOT_DATA)")
    parser.add_argument(
        "--dtype", choices=("float32", "float64"), default="float32", help="to compute in"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--report", metavar="FILE", help="also write an HTML page with plots and the worst mistakes"
    )
    parser.add_argument(
        "--test",
        metavar="DIR",
        help="labelled images to score against the examples, as DIR/CLASS/IMAGE, a zip or a table",
    )
    parser.add_argument(
        "--exact",
        action="store_true",
        help="leave the examples out one by one, even where that means a fit for each of hundreds",
    )
    parser.add_options("protocol", EvalOptions)
    add_classifier_arguments(parser)
    group = parser.add_argument_group("comparing, on the same episodes")
    group.add_argument("others", metavar="MODEL", nargs="*", help="more models to set beside it")
    group.add_argument(
        "--heads",
        metavar="HEAD",
        nargs="+",
        action="extend",
        help="also put these on each model's backbone, as in: simpleshot tim:alpha=5",
    )
    form: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    group.add_argument("--datasets", metavar="NAME", help="a column for each", **form)
    group.add_argument("--shots", metavar="N", type=int, help="a column for each", **form)
    group.add_argument("--format", choices=[*FORMATS, "json"], help="of the table (default: text)")
    group.add_argument("--per-episode", metavar="FILE", help="write each episode's score as CSV")
    parser.add_options("hardware", Runtime)
    return cli.run(parser, _evaluate)


def _evaluate(arguments: argparse.Namespace) -> int:
    protocol = [name for name in cli.given_options(arguments, [EvalOptions]) if name != "encoding"]
    protocol += [
        name for name in ("heads", "per_episode", "datasets", "shots") if vars(arguments)[name]
    ]
    if arguments.json and arguments.format not in (None, "json"):
        raise FewShotError(f"Give --json or --format {arguments.format}, and not both.")
    arguments.json |= arguments.format == "json"
    tabled = arguments.others or arguments.heads or arguments.format in ("markdown", "latex")
    tabled = tabled or arguments.datasets or arguments.shots or seed_runs(arguments.model)
    tabled = tabled or (
        vars(arguments).get("protocol") == "all-classes" and "n_test" not in arguments
    )
    if arguments.support is not None or arguments.test is not None:
        if protocol:
            raise FewShotError(
                f"{flag_name(protocol[0])} is for scoring on episodes, and --support and --test "
                "are for your own examples. Leave one of the flags out."
            )
    elif protocol or not is_classifier_file(arguments.model):
        if spare := [*settings_from_arguments(arguments), *["exact"] * arguments.exact]:
            raise FewShotError(
                f"{flag_name(spare[0])} is for the examples of --support. Leave it out."
            )
        return _compare(arguments) if tabled else _score_episodes(arguments)
    if tabled:
        raise FewShotError(
            "Several models, and a --format other than text or json, are for scoring on episodes. "
            "Give your images as --dataset; or give one MODEL, and labelled images as --test DIR."
        )
    return _score_classifier(arguments)


def _score_classifier(arguments: argparse.Namespace) -> int:
    test, rules = None, settings_from_arguments(arguments)
    if arguments.test is not None:
        test = read_layout(find_support(arguments.test, arguments.encoding or None), "test")
    elif rules.get("unknown") or rules.get("reject"):
        raise FewShotError(
            'The examples cannot tell how well "unknown" works, since they set its threshold and '
            "none of them is foreign. Give --test DIR, with a folder of other images in it."
        )
    examples = examples_from_arguments(arguments, needed=True)

    from few_shot.eval.labelled import check_classifier
    from few_shot.predict import scores
    from few_shot.predict.defects import scores as inspection

    with Runtime.pick(vars(arguments)).applied():
        score = check_classifier(
            lambda: classifier_from_arguments(arguments, examples, arguments.dtype),
            test,
            arguments.report,
            arguments.exact,
        )
    describe = scores.describe if "ways" in score else inspection.describe
    print(json.dumps(score) if arguments.json else describe(score))
    return 1 if score.get("errors") else 0


def _score_episodes(arguments: argparse.Namespace) -> int:
    from few_shot.eval.trial import evaluate_loaded

    score = evaluate_loaded(
        lambda: model_from_arguments(arguments, arguments.dtype),
        arguments.model,
        cli.given_options(arguments, [EvalOptions, Runtime]),
        arguments.data,
        arguments.report,
        verbose=True,
        per_episode=arguments.per_episode,
    )
    print(json.dumps(score) if arguments.json else describe_score(score))
    return 0


def _compare(arguments: argparse.Namespace) -> int:
    if arguments.report:
        raise FewShotError("--report is a page about one model. Leave it out of a comparison.")

    from few_shot.eval.comparison import Head, columns_of, compare_loaded

    def load(source: str, head: Head | None) -> Any:
        swapped: dict[str, Any] = {"method": head.method, "own": head.options} if head else {}
        if head and "names" not in names_in(METHODS[head.method].options):
            swapped["no_names"] = False  # It reads none anyway.
        given = argparse.Namespace(**vars(arguments) | {"model": source} | swapped)
        return model_from_arguments(given, arguments.dtype)

    rows = compare_loaded(
        load,
        [arguments.model, *arguments.others],
        arguments.heads or (),
        columns_of(
            cli.given_options(arguments, [EvalOptions, Runtime]),
            arguments.datasets,
            arguments.shots,
        ),
        arguments.data,
        arguments.per_episode,
        verbose=True,
    )
    print(
        json.dumps(rows) if arguments.json else comparison_table(rows, arguments.format or "text")
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
