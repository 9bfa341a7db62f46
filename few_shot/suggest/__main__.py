"""Name the images of a pile that are most worth labelling, as a table to fill in."""

import argparse
import csv
import io
import json
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from few_shot import cli
from few_shot.core.runtime import Runtime
from few_shot.datasets.queries import find_queries
from few_shot.datasets.readers.sheets import SEPARATORS
from few_shot.errors import FewShotError
from few_shot.predict.flags import (
    add_classifier_arguments,
    add_overwrite_flag,
    check_csv_target,
    classifier_from_arguments,
    examples_from_arguments,
)
from few_shot.predict.rows import csv_rows, csv_table
from few_shot.storage import write_atomically
from few_shot.suggest.limits import check_count

log = logging.getLogger("few_shot.suggest")  # Under `python -m`, __name__ is "__main__".

_HEADER = "path", "label", "stands_for", "copies"


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("suggest", __doc__, argv)
    parser.usage = "%(prog)s MODEL PILE... --count N [options]"
    parser.epilog = (
        "Example: few-shot suggest photos-v2 pile/ --count 20 --csv labels.csv. Fill in the "
        "labels, and give that table as --support, to `predict` or to `suggest` again. The exit "
        "status is 1 if some images could not be read."
    )
    add_classifier_arguments(parser)
    parser.add_argument("pile", metavar="PILE", nargs="+", help="images, or folders of them")
    parser.add_argument("--count", metavar="N", type=int, default=20, help="default: 20")
    parser.add_argument("--json", action="store_true", help="print JSON in place of CSV")
    parser.add_argument(
        "--csv", metavar="FILE", type=Path, help="write the table here, or add to that of --support"
    )
    add_overwrite_flag(parser, "replace a --csv file that has been edited")
    parser.add_options("hardware", Runtime)
    return cli.run(parser, _suggest)


def _suggest(arguments: argparse.Namespace) -> int:
    check_count(arguments.count)
    examples, pile = examples_from_arguments(arguments), find_queries(arguments.pile)
    tables = [each.resolve() for each in (examples.tables if examples else ())]
    is_next_round = arguments.csv and arguments.csv.resolve() in tables
    if is_next_round:
        separator, earlier = _earlier_rounds(arguments.csv)
        blank = {Path(x.get("path") or "").resolve() for x in earlier if not x.get("label")}
        pile = [each for each in pile if Path(each).resolve() not in blank]
    elif arguments.csv:
        check_csv_target(arguments.csv, examples, arguments.overwrite)

    from few_shot.suggest.job import suggest

    errors: list[dict[str, Any]] = []
    with Runtime.pick(vars(arguments)).applied():
        classifier = classifier_from_arguments(arguments, more_images=len(pile))
        if examples:  # Unlike a fit, this takes a single class, and joins a file's own.
            classifier.add(examples)
        rows = suggest(classifier, pile, arguments.count, errors)
    for each in errors:
        log.error("%s", each["error"])
    if len(rows) < arguments.count:
        log.info("There are only %d images that are neither examples nor copies.", len(rows))
    cells = [[x["path"], "", x["stands_for"], " | ".join(x["copies"])] for x in rows]
    if is_next_round:
        named = (dict(zip(_HEADER, each, strict=True)) for each in cells)
        write = csv_rows(lines := io.StringIO(), separator=separator)
        write(*([each.get(name, "") for name in earlier[0] if name is not None] for each in named))
        start = arguments.csv.read_bytes().rstrip(b"\r\n") + b"\r\n"
        write_atomically(arguments.csv, start + lines.getvalue().encode())
    elif arguments.csv:
        with csv_table(arguments.csv, _HEADER, arguments.overwrite) as write:
            write(*cells)
    if arguments.csv:
        log.info("Wrote %d row(s) to %s.", len(rows), arguments.csv)
    if arguments.json:
        print(json.dumps(rows))
    elif not arguments.csv:
        print(",".join(_HEADER))
        csv_rows(sys.stdout, "\n")(*cells)
    return 1 if errors else 0


def _earlier_rounds(table: Path) -> tuple[str, list[dict[str, str]]]:
    """The separator and the rows of a table that more rows can join."""
    with suppress(UnicodeDecodeError, csv.Error):
        for separator in SEPARATORS:
            with table.open(encoding="utf-8-sig", newline="") as file:
                rows = [*csv.DictReader(file, delimiter=separator)]
            if rows and {"path", "label"} <= rows[0].keys():
                return separator, rows
    raise FewShotError(
        f'To add rows to {table}, save it as "CSV UTF-8", with the columns path and label in its '
        "first line. Or give --csv another name."
    )


if __name__ == "__main__":
    sys.exit(main())
