"""Tables that label images, as a script wrote them or as a spreadsheet saved them."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

from few_shot.datasets.files import ENCODING_REMEDY, DataFile, has_image_suffix
from few_shot.errors import FewShotError, some_of

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".json", ".jsonl"})
# A spreadsheet runs a cell that starts like this, unless an apostrophe leads. Full-width signs too.
FORMULA = re.compile("[\t\r\n]|\\s*[-=+@\uff0d\uff1d\uff0b\uff20]")

# Headings in lower case, without spaces and signs. Of two in one table, the earlier here counts.
_FILE_HEADINGS = (
    *("path", "filepath", "filepaths", "imagepath", "imgpath", "filename", "filenames", "file"),
    *("fname", "imagename", "imagefile", "image", "images", "img", "imageid", "imgid", "photo"),
    *("路径", "文件名", "图片", "id", "idcode", "name"),
)
_LABEL_HEADINGS = (
    *("classname", "labelname", "label", "labels", "class", "category", "target"),
    *("类别", "标签", "classid", "labelid", "categoryid"),
)
_PART_HEADINGS = ("split", "part", "subset", "set", "dataset")
# The runners-up of `predict --csv`, which hold labels and are no corrections.
_RUNNER_UP = re.compile(r"label_\d+|closest")
_CORRECTION = re.compile("label|class|correct|true|actual|类别|标签", re.IGNORECASE)
_ROBOFLOW_TABLE = "_classes.csv"
_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 20
_MARK_WORDS = {"": "0", "false": "0", "true": "1", "no": "0", "yes": "1", "x": "1"}

Cells = tuple[int, list[str]]  # with the number of their line


class Row(NamedTuple):
    line: int
    file: str
    label: str | None  # "" if the image has none, and None if its folder's name is meant
    part: str = ""


class Table(NamedTuple):
    file: DataFile
    rows: list[Row]
    names_folders: bool = False  # whether a row may stand for all the images of a folder
    is_plain: bool = True  # False if no heading says that the labels are labels
    rivals: Sequence[str] = ()  # the headings of unread columns that seem to give other labels


class NoTableError(FewShotError):
    """The file is something else than a table of labels."""


def read_table(
    file: DataFile, encoding: str | None = None, label_list: DataFile | None = None
) -> Table:
    """`label_list` names the classes that a list of `path id` numbers."""
    text, suffix = _text(file, encoding), file.path.suffix.lower()
    if suffix in (".json", ".jsonl"):
        table = _from_json(file, text)
    elif found := _from_columns(file, text):
        table = found
    elif suffix == ".txt" or _lists_classes(text):
        table = _from_list(file, text)
    else:
        raise NoTableError(
            f"{file} has no header that names a column of files and a column of labels. "
            "Head those two `filename` and `label`, and save it as CSV."
        )
    if not table.rows:
        raise NoTableError(f"{file} lists no images. Copy it again from its source.")
    if label_list and suffix == ".txt" and all((row.label or "").isdecimal() for row in table.rows):
        return _with_names(table, label_list, encoding)
    return table


def _text(file: DataFile, encoding: str | None) -> str:
    with file.open() as stream:
        content = stream.read()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif content.startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
    try:
        return content.decode(encoding or "utf-8")
    except UnicodeError as error:
        raise FewShotError(
            f'{file} is not {encoding or "UTF-8"} text. Save it as "CSV UTF-8", or '
            f"{ENCODING_REMEDY}, or cp1252 for Western."
        ) from error


def _from_columns(file: DataFile, text: str) -> Table | None:
    for separator in _SEPARATORS:
        for skipped, (_, header) in enumerate(
            islice(_cells(file, text, separator), _MOST_TITLE_ROWS)
        ):
            if sum(map(bool, header)) < 2:
                continue
            is_headless = has_image_suffix(PurePosixPath(header[0]))
            is_list = separator == "\t" and file.path.suffix.lower() == ".txt"  # It may mix spaces.
            if is_headless and len(header) == 2 and not is_list:
                return _under(file, ["file", "label"], [*_cells(file, text, separator)][skipped:])
            if is_headless:
                break
            if _column(header, _FILE_HEADINGS + _LABEL_HEADINGS) is not None:
                body = [*_cells(file, text, separator)][skipped + 1 :]
                if table := _under(file, header, [row for row in body if row[1] != header]):
                    return table
    return None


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


def _column(header: Sequence[str], headings: Sequence[str]) -> int | None:
    plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    return next((plain.index(heading) for heading in headings if heading in plain), None)


def _under(file: DataFile, header: list[str], body: list[Cells]) -> Table | None:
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
    rejects = _column(header, ["closest"]) is not None

    def row(line: int, cells: list[str]) -> Row:
        if marks:
            label = _marked(file, line, [(header[column], cells[column]) for column in marks])
        else:
            label = _unescaped(cells[others[0] if labels is None else labels])
        if fault := _fault(cells, len(header), cells[files], label):
            raise FewShotError(f"Line {line} of {file} {fault}.")
        if rejects and label == "unknown":  # `predict` found no class for it.
            label = ""
        return Row(line, _unescaped(cells[files]), label, "" if parts is None else cells[parts])

    rivals = [
        name
        for column, name in enumerate(header)
        if labels is not None
        and column not in (files, labels, parts)
        and _is_rival(name, [(cells[labels], cells[column]) for _, cells in body])
    ]
    return Table(file, [row(*each) for each in body], is_plain=is_plain, rivals=rivals)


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
        raise _several_labels(file, line, marked)
    return "" if marked == ["Unlabeled"] else "".join(marked)  # Roboflow's word


def _fault(cells: list[str], width: int, file: str, label: str) -> str | None:
    if any(cells[width:]):
        return "has more cells than the header. Put quotes round a cell that holds the separator"
    if re.search("[\r\n]", label):
        return "has a label that runs over several lines. Close its quotes, or join it"
    return None if file else "names no file. Fill or remove it"


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell, 1) else cell


def _several_labels(file: DataFile, line: int, labels: Sequence[str]) -> FewShotError:
    return FewShotError(
        f"Line {line} of {file} gives one image several labels: {some_of(labels, 5)}. "
        "An image has one class here, so keep one label, or remove the row."
    )


def _lines(text: str) -> list[tuple[int, str]]:
    numbered = enumerate(io.StringIO(text, newline=None), 1)
    return [(number, line.strip()) for number, line in numbered if line.strip()]


def _lists_classes(text: str) -> bool:
    return bool(text.strip()) and not any(
        {*line} & {*_SEPARATORS} or has_image_suffix(PurePosixPath(line))
        for _, line in _lines(text)
    )


def _from_list(file: DataFile, text: str) -> Table:
    """Lines of `path label` (PaddleClas, PaddleX), or of bare paths to images or class folders."""
    lines = _lines(text)
    pairs = [_path_and_label(line) for _, line in lines]
    if not any(pairs):
        if lines and _column([lines[0][1]], _FILE_HEADINGS + _LABEL_HEADINGS) is not None:
            lines = lines[1:]
        return Table(file, [Row(number, line, None) for number, line in lines], names_folders=True)
    rows = []
    for (number, line), pair in zip(lines, pairs, strict=True):
        path, label = pair or (line, "")
        if re.fullmatch(r"\d+([,\s]+\d+)+", label):
            raise _several_labels(file, number, re.findall(r"\d+", label))
        rows.append(Row(number, path, label.partition("\t")[0]))  # A box may follow.
    return Table(file, rows)


def _path_and_label(line: str) -> tuple[str, str] | None:
    """Both may hold spaces, so the path ends with its extension."""
    for end in re.finditer(r"\.\w+(?=\s)", line):
        if has_image_suffix(PurePosixPath(line[: end.end()])):
            return line[: end.end()], line[end.end() :].strip()
    return None


def _with_names(table: Table, label_list: DataFile, encoding: str | None) -> Table:
    """Each line of `label_list` is `id name`, or else each is a name, counted from 0."""
    lines = [line for _, line in _lines(_text(label_list, encoding))]
    pairs = [pair for line in lines if (pair := re.fullmatch(r"(\d+)[\s,:]+(.+)", line))]
    names = {int(pair[1]): pair[2] for pair in pairs}
    if len(names) < len(lines):
        names = dict(enumerate(lines))
    uses, rows = Counter(names.values()), []
    for row in table.rows:
        if (number := int(row.label or 0)) not in names:
            raise FewShotError(
                f"Line {row.line} of {table.file} has the id {number}, which {label_list} lacks. "
                "Correct the id, or add its name."
            )
        name = names[number]  # ImageNet has two classes called "crane".
        rows.append(row._replace(label=name if uses[name] == 1 else f"{name} ({number})"))
    return table._replace(rows=rows)


def _from_json(file: DataFile, text: str) -> Table:
    """EasyFSL's or CloserLookFewShot's lists, or records. A row's `line` is its place in them."""
    try:
        if file.path.suffix.lower() == ".jsonl":
            content = [json.loads(line) for _, line in _lines(text)]
        else:
            content = json.loads(text)
        if isinstance(content, list):
            header = list(dict.fromkeys(key for record in content for key in record.keys()))  # noqa: SIM118
            cells = [[record.get(key) for key in header] for record in content]
            body = [["" if cell is None else str(cell) for cell in row] for row in cells]
            if table := _under(file, header, list(enumerate(body, 1))):
                return table
            raise KeyError("label")
        if has_roots := "class_roots" in content:
            files, labels = content["class_roots"], content["class_names"]
        else:
            files = content["image_names"]
            labels = [content["label_names"][number] for number in content["image_labels"]]
        pairs = list(zip(files, labels, strict=True))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        kind = FewShotError if re.search('"class_roots"|"image_names"', text) else NoTableError
        raise kind(
            f"{file} is not JSON with the lists class_names and class_roots, of equal length "
            f"({error!r}). Correct it, or give a CSV file with the columns filename and label."
        ) from error
    rows = [Row(place, str(path), str(name)) for place, (path, name) in enumerate(pairs, 1)]
    return Table(file, rows, names_folders=has_roots)
