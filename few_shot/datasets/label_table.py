"""A CSV file of file names and labels, as a script wrote it or as a spreadsheet saved it."""

import codecs
import csv
import io
from pathlib import Path

from few_shot.errors import FewShotError

_COLUMNS = ("filename", "label")
_SEPARATORS = ",;\t"


def read_label_table(table: Path) -> list[tuple[int, str, str]]:
    """The line number, file name and label of each row."""
    text = _text(table)
    for separator in _SEPARATORS:
        rows = _rows(table, text, separator)
        header = [cell.lower() for cell in rows[0][1]] if rows else []
        if set(_COLUMNS) <= set(header):
            break
    else:
        raise FewShotError(
            f"{table} does not start with a header that names the columns filename and label. "
            "Add the line `filename,label`, and save it as CSV."
        )
    entries = []
    for line, cells in rows[1:]:
        row = dict(zip(header, cells, strict=False))
        if blank := [column for column in _COLUMNS if not row.get(column)]:
            raise FewShotError(f"Line {line} of {table} has no {blank[0]}. Fill or remove it.")
        entries.append((line, row["filename"], row["label"]))
    if not entries:
        raise FewShotError(f"{table} lists no images. Copy it again from its source.")
    return entries


def _text(table: Path) -> str:
    try:
        content = table.read_bytes()
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16" if is_wide else "utf-8-sig")
    except OSError as error:
        raise FewShotError(
            f"Cannot read {table}: {error.strerror}. Restore the file, or check its permissions."
        ) from error
    except UnicodeError as error:
        raise FewShotError(f'{table} is not UTF-8 text. Save it as "CSV UTF-8".') from error


def _rows(table: Path, text: str, separator: str) -> list[tuple[int, list[str]]]:
    """Without blank rows, and without the line "sep=;" by which Excel is told the separator."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise FewShotError(
            f"Cannot read line {reader.line_num} of {table}: {error}. Save it again as CSV."
        ) from error
    return [(line, cells) for line, cells in rows if any(cells) and cells[0].lower() != "sep="]
