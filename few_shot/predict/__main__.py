"""Label images, given a folder with a few examples of each class."""

import argparse
import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from few_shot import cli
from few_shot.checkpoints.flags import add_model_arguments, model_from_arguments
from few_shot.core.runtime import Runtime
from few_shot.errors import FewShotError
from few_shot.predict.rows import (
    Output,
    Row,
    check_threshold,
    csv_writer,
    json_writer,
    table_writer,
)
from few_shot.predict.sources import find_queries, find_support, read_layout

if TYPE_CHECKING:
    from few_shot.predict.classifier import Classifier

log = logging.getLogger("few_shot.predict")  # Under `python -m`, __name__ is "__main__".


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("predict", __doc__, argv)
    parser.usage = "%(prog)s MODEL --support DIR IMAGE_OR_DIR... [options]"
    parser.epilog = (
        "Example: few-shot predict runs/proto --support examples/ unlabelled/ --csv labels.csv. "
        "The exit status is 1 if some images could not be read; the others still get answers."
    )
    parser.add_argument(
        "--support",
        metavar="DIR",
        required=True,
        help="the examples, as DIR/CLASS/IMAGE, a zip or a table",
    )
    cli.add_encoding_flag(parser)
    parser.add_argument("--top", metavar="N", type=int, help="give the N likeliest classes")
    parser.add_argument(
        "--reject", metavar="P", type=float, help='answer "unknown" below this probability'
    )
    parser.add_argument("--invert", action="store_true", help="the images are white on black")
    parser.add_argument(
        "--transductive", action="store_true", help="let the images inform each other's answers"
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument("--csv", metavar="FILE", type=Path, help="write CSV in place of the table")
    add_model_arguments(parser)
    parser.add_argument(
        "images", metavar="IMAGE_OR_DIR", nargs="+", help="images to label, or folders of them"
    )
    parser.add_options("hardware", Runtime)
    return cli.run(parser, _predict)


def _predict(arguments: argparse.Namespace) -> int:
    if arguments.top is not None and arguments.top < 1:
        raise FewShotError(f"--top must be at least 1, not {arguments.top}.")
    check_threshold(arguments.reject)
    # Before Paddle loads, so that a wrong path is reported at once.
    support = find_support(arguments.support, arguments.encoding)
    if arguments.csv:
        _check_csv_target(arguments.csv, [table.path for table in support.tables])
    examples, labels = read_layout(support)
    queries = find_queries(arguments.images)

    from few_shot.predict.classifier import Classifier

    with Runtime.pick(vars(arguments)).applied():
        model = model_from_arguments(arguments)
        classifier = Classifier(
            model,
            invert=arguments.invert,
            reject=arguments.reject,
            transductive=arguments.transductive,
        )
        failures = _write_answers(classifier.fit(examples, labels), queries, arguments)
    if arguments.csv:
        log.info("Wrote %d row(s) to %s.", len(queries), arguments.csv)
    if failures:
        log.error(
            "%d of %d image(s) could not be read; their rows say why.", failures, len(queries)
        )
    return 1 if failures else 0


def _check_csv_target(target: Path, tables: Sequence[Path]) -> None:
    if target.resolve() in map(Path.resolve, tables):
        raise FewShotError(f"--csv would replace the examples' table {target}. Give another name.")
    # Without its file name, --csv takes the first image for it.
    if target.is_dir() or (target.exists() and target.suffix.lower() != ".csv"):
        raise FewShotError(
            f"--csv would replace {target}, which is not a .csv file. Give a name such as "
            "labels.csv."
        )


def _write_answers(
    classifier: "Classifier", queries: Sequence[str], arguments: argparse.Namespace
) -> int:
    """Returns the number of queries that could not be read."""
    from tqdm import tqdm

    classes, output = classifier.classes_.tolist(), Output(sys.stdout)
    top, failures = min(arguments.top or 1, len(classes)), 0
    rejecting = classifier.reject is not None
    with ExitStack() as stack:
        writers = []
        if arguments.csv:
            writers.append(stack.enter_context(csv_writer(arguments.csv, top, rejecting)))
        if arguments.json:
            writers.append(stack.enter_context(json_writer(output, bool(arguments.top))))
        elif not arguments.csv:
            writers.append(stack.enter_context(table_writer(output, classes, top, rejecting)))
        # Rows that scroll past are progress enough, and a bar would cut through them.
        scrolling = sys.stdout.isatty() and (arguments.json or not arguments.csv)
        paths = tqdm(queries, unit=" images", leave=False, disable=scrolling or None)
        for path, answer in zip(paths, classifier.predict_each(queries), strict=True):
            row = Row.from_answer(path, answer, classes, top, classifier.reject)
            failures += bool(row.error)
            for write in writers:
                write(row)
            if output.abandoned and not arguments.csv:
                break
    return failures


if __name__ == "__main__":
    sys.exit(main())
