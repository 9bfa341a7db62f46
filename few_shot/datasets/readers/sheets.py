"""CSV and TSV files, and Excel's workbooks."""

import csv
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence

from few_shot.datasets.readers.columns import Cells, read_sheet
from few_shot.datasets.readers.table import Table
from few_shot.errors import FewShotError, some_of
from few_shot.images.sources import DataFile

SEPARATORS = ",;\t|"


def read_csv(file: DataFile, text: str) -> Table | None:
    sheets = (read_sheet(file, _cells(file, text, separator)) for separator in SEPARATORS)
    return next(filter(None, sheets), None)


def read_workbook(file: DataFile) -> Table | None:
    """Its one sheet of labels."""
    import openpyxl

    with file.open() as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of styles and extensions that it does not keep.
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheets = {sheet.title: [*_filled(sheet.values)] for sheet in book.worksheets}
        except Exception as error:  # Its zip and XML readers share no type of error.
            raise FewShotError(
                f'Cannot read {file} as a workbook ({error}). Save it again, or as "CSV UTF-8".'
            ) from error
    tables = {name: x for name, rows in sheets.items() if (x := read_sheet(file, rows))}
    if len(tables) > 1:
        raise FewShotError(
            f"The sheets {some_of([*tables])} of {file} all hold labels. Keep one of them."
        )
    return next(iter(tables.values()), None)


def _filled(rows: Iterable[Sequence[object]]) -> Iterator[Cells]:
    for line, values in enumerate(rows, 1):
        if any(cells := ["" if x is None else str(x).strip() for x in values]):
            yield line, cells


def _cells(file: DataFile, text: str, separator: str) -> Iterator[Cells]:
    """Without blank rows."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        raise FewShotError(
            f"Cannot read line {line} of {file}: {error}. Save it again as CSV."
        ) from error
