"""Teach a network of a few megabytes what a classifier says of a pile of unlabelled images."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from few_shot import cli
from few_shot.checkpoints.container import is_classifier_file
from few_shot.core.runtime import Runtime
from few_shot.datasets.examples import read_layout
from few_shot.datasets.queries import find_queries
from few_shot.distill.targets import check_bounds, require_free
from few_shot.errors import FewShotError
from few_shot.predict.flags import add_overwrite_flag

_PASSED_ON = "student", "image_size", "max_size", "epochs", "force", "overwrite"


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("distill", __doc__, argv)
    parser.usage = "%(prog)s FILE PILE... --out FILE [options]"
    parser.epilog = (
        "After a kill, the same command goes on. The exit status is 1 if no student is good enough "
        "and none is written."
    )
    parser.add_argument("teacher", metavar="FILE", help="a classifier file, from `few-shot fit`")
    parser.add_argument("pile", metavar="PILE", nargs="+", help="images, or folders of them")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="the student")
    parser.add_argument("--test", metavar="DIR", help="labelled images, to judge by accuracy")
    parser.add_argument(
        "--student", metavar="MODEL", help="small, large or a backbone (default: each as needed)"
    )
    parser.add_argument("--image-size", metavar="N", type=int, help="default: 128, and then 160")
    parser.add_argument("--max-size", metavar="MB", type=float, help="try no larger student")
    parser.add_argument("--epochs", metavar="N", type=int, help="of 50 steps (default: 12 or more)")
    parser.add_argument("--force", action="store_true", help="write the best, even if it is poor")
    add_overwrite_flag(parser, "replace the file of --out")
    parser.add_argument(
        "--no-cache", action="store_true", help="keep neither features nor progress"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_options("hardware", Runtime)
    return cli.run(parser, _distill)


def _distill(arguments: argparse.Namespace) -> int:
    if not is_classifier_file(arguments.teacher):
        fault = "is no classifier file" if Path(arguments.teacher).exists() else "does not exist"
        raise FewShotError(
            f"{arguments.teacher} {fault}. Make a classifier file first, as in `few-shot fit "
            "photos-v2 --support examples/ --out my.classifier`."
        )
    if arguments.out.resolve() == Path(arguments.teacher).resolve():
        raise FewShotError("--out would replace the teacher. Give another name.")
    check_bounds(arguments.image_size, arguments.max_size, arguments.epochs)
    require_free(arguments.out, arguments.overwrite)
    pile, test = (
        find_queries(arguments.pile),
        arguments.test and read_layout(arguments.test, "test"),
    )

    from few_shot.distill.checking import describe
    from few_shot.distill.job import distill
    from few_shot.predict.classifier import Classifier

    with Runtime.pick(vars(arguments)).applied():
        teacher = Classifier.load(arguments.teacher, cache=not arguments.no_cache)
        given = {name: vars(arguments)[name] for name in _PASSED_ON}
        result = distill(teacher, pile, arguments.out, test=test, **given)
    print(json.dumps(result) if arguments.json else describe(result))
    return 0 if result["file"] else 1


if __name__ == "__main__":
    sys.exit(main())
