"""A table with a column of files, and a column of labels or one of marks for each class."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import PurePosixPath

from few_shot.datasets.files import has_image_suffix
from few_shot.datasets.readers.table import Row, Table, several_labels
from few_shot.errors import FewShotError
from few_shot.images.sources import DataFile
from few_shot.text import from_spreadsheet

# Headings in lower case, without spaces and signs. Of two in one table, the earlier here counts.
_FILE_HEADINGS = (
    *("path", "filepath", "filepaths", "imagepath", "imgpath", "filename", "filenames", "file"),
    *("fname", "imagename", "imagefile", "image", "images", "img", "imageid", "imgid", "photo"),
    *("路径", "文件名", "图片", "id", "idcode", "name"),
)
_LABEL_HEADINGS = (
    *("classname", "labelname", "label", "labels", "class", "category", "target"),
    "choice",  # Label Studio's
    *("类别", "标签", "classid", "labelid", "categoryid"),
)
_PART_HEADINGS = ("split", "part", "subset", "set", "dataset")
# In the tables that we write, these are no corrections, and those are no classes.
_RUNNER_UP = re.compile(r"label_\d+|closest|predicted|corrected|guess")
_NO_CLASS = re.compile(r"unknown|-\d+(\.0)?")
# A spreadsheet's errors, such as #REF!, and what programs write for a missing value.
_NO_LABEL = re.compile(r"#?n/a|nan|null|#[a-z/0]+[!?]", re.IGNORECASE)
_LABEL_STUDIO_FILES = "/data/local-files/?d="
_CORRECTION = re.compile("label|class|correct|true|actual|类别|标签", re.IGNORECASE)
_ROBOFLOW_TABLE = "_classes.csv"
_MOST_TITLE_ROWS = 20
_MARK_WORDS = {"": "0", "false": "0", "true": "1", "no": "0", "yes": "1", "x": "1"}

Cells = tuple[int, list[str]]  # with the number of their line


def read_sheet(file: DataFile, rows: Iterable[Cells]) -> Table | None:
    """From rows that are not blank. Title rows may come before the header."""
    rest = iter(rows)
    for line, header in islice(rest, _MOST_TITLE_ROWS):
        if sum(map(bool, header)) < 2:
            continue
        if has_image_suffix(PurePosixPath(header[0])):
            is_pair = sum(map(bool, header)) == 2
            return under(file, ["file", "label"], [(line, header), *rest]) if is_pair else None
        if is_heading(*header):
            body = [row for row in rest if row[1] != header]
            is_title = _column(header, _FILE_HEADINGS) is None
            return under(file, header, body) or (read_sheet(file, body) if is_title else None)
    return None


def is_heading(*cells: str) -> bool:
    return _column(cells, _FILE_HEADINGS + _LABEL_HEADINGS) is not None


def _column(header: Sequence[str], headings: Sequence[str]) -> int | None:
    plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    return next((plain.index(heading) for heading in headings if heading in plain), None)


def under(file: DataFile, header: list[str], body: list[Cells]) -> Table | None:
    """The table with this header, unless it lacks files or labels."""
    body = [(line, cells + [""] * (len(header) - len(cells))) for line, cells in body]
    files, labels = _column(header, _FILE_HEADINGS), _column(header, _LABEL_HEADINGS)
    # What a column holds says more than its heading: "id" may well be a row's number.
    holding = [
        column
        for column, cell in enumerate(body[0][1][: len(header)] if body else [])
        if has_image_suffix(PurePosixPath(cell)) and header[column]
    ]
    if holding and files not in holding:
        files = holding[0]
    if files is None or files == labels:
        return None
    parts = _column(header, _PART_HEADINGS)
    rest = [column for column, name in enumerate(header) if name and column != files]
    if is_all_marks := _is_all_marks(file, body, rest):  # A class may be called "target" or "part".
        labels = parts = None
    others = [column for column, name in enumerate(header) if name and column not in (files, parts)]
    marks = others if is_all_marks else [] if labels is not None else _mark_columns(body, others)
    is_plain = labels is not None or bool(marks)
    if not is_plain and len(others) != 1:
        return None
    is_ours = _column(header, ("closest", "predicted", "rejected")) is not None
    rejected = _column(header, ["rejected"])

    def row(line: int, cells: list[str]) -> Row:
        if marks:
            label = _marked(file, line, [(header[column], cells[column]) for column in marks])
        else:
            label = from_spreadsheet(cells[others[0] if labels is None else labels])
        if fault := _fault(cells, len(header), cells[files], label):
            raise FewShotError(f"Line {line} of {file} {fault}.")
        was_rejected = is_ours and (rejected is None or _mark(cells[rejected]))
        if _NO_LABEL.fullmatch(label) or (was_rejected and _NO_CLASS.fullmatch(label)):
            label = ""
        path = from_spreadsheet(cells[files]).removeprefix(_LABEL_STUDIO_FILES)
        return Row(line, path, label, "" if parts is None else cells[parts])

    for column, name in enumerate(header) if labels is not None else ():
        assert labels is not None
        pairs = [(cells[labels], cells[column]) for _, cells in body]
        if column not in (files, labels, parts) and _is_rival(name, pairs):
            raise FewShotError(
                f"In {file}, the columns {header[labels]!r} and {name!r} give different labels. "
                "Put the right ones in the first, and remove the second."
            )
    return Table(file, [row(*each) for each in body], is_headed=is_plain)


def _is_rival(heading: str, pairs: list[tuple[str, str]]) -> bool:
    """Whether a column seems to correct the labels. `pairs` has each row's label and its cell."""
    labels = {label for label, _ in pairs}
    changes = {cell for label, cell in pairs if cell and cell != label}
    if not changes or _RUNNER_UP.fullmatch(heading):
        return False
    if changes <= labels and not all(map(str.isdecimal, changes)):
        return True
    # One cell for each label is another name for it, as its number is.
    return bool(_CORRECTION.search(heading)) and len({*pairs}) > len(labels)


def _is_all_marks(file: DataFile, body: list[Cells], columns: list[int]) -> bool:
    """Whether each of `columns` surely stands for a class, whatever its heading."""
    rows = [[_mark(cells[column]) for column in columns] for _, cells in body]
    if not columns or any(None in marks for marks in rows):
        return False
    if file.path.name == _ROBOFLOW_TABLE:  # A small part may have one class only.
        return True
    is_used = all(1 in marks for marks in zip(*rows, strict=True))
    return len(rows) > len(columns) > 1 and is_used and all(marks.count(1) == 1 for marks in rows)


def _mark(cell: str) -> float | None:
    """0 or 1, however a spreadsheet writes them, or else None."""
    try:
        value = float(_MARK_WORDS.get(cell.lower(), cell.replace(",", ".")))
    except ValueError:
        return None
    return value if value in (0, 1) else None


def _mark_columns(body: list[Cells], columns: list[int]) -> list[int]:
    """Those of `columns` that each stand for a class, as most rows have one mark among them."""

    def is_mostly(facts: Iterator[bool]) -> bool:
        return 2 * sum(facts) > len(body)

    marks = [
        column
        for column in columns
        if is_mostly(_mark(cells[column]) is not None for _, cells in body)
        and any(_mark(cells[column]) is not None for _, cells in body if cells[column])
    ]
    if len(marks) < 2:
        return []
    if len(marks) == len(columns):
        return marks
    # Beside other columns, two flags such as "blurred" and "checked" are no classes.
    is_one_hot = is_mostly(sum(_mark(cells[each]) or 0 for each in marks) == 1 for _, cells in body)
    return marks if is_one_hot else []


def _marked(file: DataFile, line: int, cells: list[tuple[str, str]]) -> str:
    """`cells` has each class with its mark."""
    for name, cell in cells:
        if _mark(cell) is None:
            raise FewShotError(
                f"Line {line} of {file} has {cell!r} under the class {name!r}. "
                "Write 0 or 1, or remove the row."
            )
    marked = [name for name, cell in cells if _mark(cell)]
    if len(marked) > 1:
        raise several_labels(file, line, marked)
    return "" if marked == ["Unlabeled"] else "".join(marked)  # Roboflow's word


def _fault(cells: list[str], width: int, file: str, label: str) -> str | None:
    if any(cells[width:]):
        return "has more cells than the header. Put quotes round a cell that holds the separator"
    if re.search("[\r\n]", label):
        return "has a label that runs over several lines. Close its quotes, or join it"
    return None if file else "names no file. Fill or remove it"
