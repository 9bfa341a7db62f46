"""Label images, given a few examples of each class or a classifier file."""

import argparse
import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from few_shot import cli
from few_shot.core.runtime import Runtime
from few_shot.datasets.queries import find_queries
from few_shot.errors import FewShotError
from few_shot.predict.answers import NEAREST
from few_shot.predict.flags import (
    add_classifier_arguments,
    add_overwrite_flag,
    check_csv_target,
    classifier_from_arguments,
    examples_from_arguments,
)
from few_shot.predict.layouts import LAYOUTS
from few_shot.predict.rows import Columns, Output, Row, csv_writer, json_writer, table_writer
from few_shot.predict.writing import SetWriter
from few_shot.storage import require_apart, require_writable

if TYPE_CHECKING:
    from few_shot.predict.classifier import Classifier

log = logging.getLogger("few_shot.predict")  # Under `python -m`, __name__ is "__main__".


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("predict", __doc__, argv)
    parser.usage = "%(prog)s MODEL [--support DIR] IMAGE_OR_DIR... [options]"
    parser.epilog = (
        "Example: few-shot predict runs/proto --support examples/ unlabelled/ --csv labels.csv. "
        "The exit status is 1 if some images could not be read; the others still get answers."
    )
    add_classifier_arguments(parser)
    parser.add_argument("--top", metavar="N", type=int, help="give the N likeliest classes")
    parser.add_argument(
        "--explain", action="store_true", help=f"name each image's {NEAREST} nearest examples"
    )
    parser.add_argument(
        "--transductive", action="store_true", help="let the images inform each other's answers"
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument("--csv", metavar="FILE", type=Path, help="write CSV in place of the table")
    parser.add_argument(
        "--maps", metavar="DIR", type=Path, help="for defects: write heat maps over the images"
    )
    parser.add_argument(
        "--write", metavar="DIR", type=Path, help="copy the images into a new labelled data set"
    )
    parser.add_argument("--layout", choices=LAYOUTS, help="of that set (default: folders)")
    parser.add_argument(
        "--val-share",
        metavar="R",
        type=float,
        help="the share of that set that is for validation (default: none, or 0.2 for paddlex)",
    )
    add_overwrite_flag(parser, "replace a --csv file that has been edited")
    parser.add_argument(
        "images", metavar="IMAGE_OR_DIR", nargs="+", help="images to label, or folders of them"
    )
    parser.add_options("hardware", Runtime)
    return cli.run(parser, _predict)


def _predict(arguments: argparse.Namespace) -> int:
    if arguments.top is not None and arguments.top < 1:
        raise FewShotError(f"--top must be at least 1, not {arguments.top}.")
    # Before Paddle loads, so that a wrong path is reported at once.
    examples = examples_from_arguments(arguments, needed=True)
    if arguments.csv:
        check_csv_target(arguments.csv, examples, arguments.overwrite)
    queries = find_queries(arguments.images)
    if arguments.maps:
        require_writable(arguments.maps / "map")
    for name in filter(vars(arguments).get, ("maps", "write")):
        require_apart(vars(arguments)[name], f"--{name}", [*arguments.images, arguments.support])
    if not arguments.write and (arguments.layout or arguments.val_share is not None):
        raise FewShotError("--layout and --val-share are for --write DIR. Add that.")
    copier = arguments.write and SetWriter(arguments.write, arguments.layout, arguments.val_share)

    with Runtime.pick(vars(arguments)).applied():
        classifier = classifier_from_arguments(arguments, examples, more_images=len(queries))
        failures = _write_answers(classifier, queries, arguments, copier)
        if copier:
            copier.finish(classifier.gallery_)
    if arguments.csv:
        log.info("Wrote %d row(s) to %s.", len(queries), arguments.csv)
    if failures:
        log.error(
            "%d of %d image(s) could not be read; their rows say why.", failures, len(queries)
        )
    return 1 if failures else 0


def _write_answers(
    classifier: "Classifier",
    queries: Sequence[str],
    arguments: argparse.Namespace,
    copier: SetWriter | None,
) -> int:
    """Returns the number of queries that could not be read."""
    from tqdm import tqdm

    from few_shot.predict.defects.maps import map_writer

    output, failures = Output(sys.stdout), 0
    columns = Columns.of(classifier, arguments.top, arguments.explain)
    results = classifier.predictor().each(queries, columns.nearest)
    with ExitStack() as stack:
        writers = (
            [map_writer(arguments.maps, queries, classifier.encoder)] if arguments.maps else []
        )
        if arguments.csv:
            writers.append(
                stack.enter_context(csv_writer(arguments.csv, columns, arguments.overwrite))
            )
        if arguments.json:
            writers.append(stack.enter_context(json_writer(output, columns)))
        elif not arguments.csv:
            table = table_writer(output, classifier.gallery_.labels, columns)
            writers.append(stack.enter_context(table))
        # Rows that scroll past are progress enough, and a bar would cut through them.
        scrolling = sys.stdout.isatty() and (arguments.json or not arguments.csv)
        paths = tqdm(queries, unit=" images", leave=False, disable=scrolling or None)
        for path, result in zip(paths, results, strict=True):
            row = Row(path, result if isinstance(result, FewShotError) else result[1])
            if copier and not isinstance(result, FewShotError):
                copier.add(path, *result)
            failures += bool(row.error)
            for write in writers:
                write(row)
            if output.abandoned and not (arguments.csv or arguments.maps or copier):
                break
    return failures


if __name__ == "__main__":
    sys.exit(main())
