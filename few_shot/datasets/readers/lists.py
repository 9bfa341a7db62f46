"""Text files with a line for each image or class, as PaddleClas, PaddleX and PP-ShiTu keep."""

import re
from collections import Counter
from pathlib import PurePosixPath

from few_shot.datasets.files import has_image_suffix
from few_shot.datasets.readers.columns import is_heading
from few_shot.datasets.readers.sheets import SEPARATORS
from few_shot.datasets.readers.table import Row, Table, lines_of, several_labels, text_of
from few_shot.errors import FewShotError
from few_shot.images.sources import DataFile

LABEL_LIST = re.compile(r"(.*label_list|labels?|classes|class_?names)\.txt", re.IGNORECASE)


def read_pairs(file: DataFile, text: str) -> Table | None:
    """Lines of `path label`, perhaps with an image's own number or a box after it."""
    lines = lines_of(text)
    pairs = [_path_and_label(line) for _, line in lines]
    if 2 * sum(map(bool, pairs)) < max(len(pairs), 1):
        return None
    numbered = [re.fullmatch(r"(\d+) +(\d+)", pair[1]) for pair in pairs if pair]
    has_ids = all(numbered) and len({each[2] for each in numbered if each}) == len(pairs)
    rows = []
    for (number, line), pair in zip(lines, pairs, strict=True):
        path, label = pair or (line, "")
        label = label.split()[0] if has_ids else label.partition("\t")[0]
        if re.fullmatch(r"\d+([,\s]+\d+)+", label):
            raise several_labels(file, number, re.findall(r"\d+", label))
        rows.append(Row(number, path, label))
    return Table(file, rows)


def read_paths(file: DataFile, text: str) -> Table | None:
    """Lines of bare paths, to class folders or to images in them."""
    lines = lines_of(text)
    rows = [Row(number, line, None) for number, line in lines[is_heading(*text.split()[:1]) :]]
    is_list = rows and not any({*line} & {*SEPARATORS} for _, line in lines)
    return Table(file, rows, names_folders=True) if is_list else None


def _path_and_label(line: str) -> tuple[str, str] | None:
    """Both may hold spaces, so the path ends with its extension."""
    for end in re.finditer(r"\.\w+(?=\s)", line):
        if has_image_suffix(PurePosixPath(line[: end.end()])):
            return line[: end.end()], line[end.end() :].strip()
    return None


def with_names(table: Table, label_list: DataFile, encoding: str | None) -> Table:
    """Each line of `label_list` is `id name`, or else each is a name, counted from 0."""
    lines = [line for _, line in lines_of(text_of(label_list, encoding))]
    pairs = [pair for line in lines if (pair := re.fullmatch(r"(\d+)[\s,:]+(.+)", line))]
    names, used = {int(x[1]): x[2] for x in pairs}, {int(row.label or 0) for row in table.rows}
    # Names may start with numbers too, as "1 yuan" and "5 yuan" do.
    are_ids = used <= names.keys() and (len({*names.values()}) > 1 or max(used) >= len(lines))
    if len(names) < len(lines) or not (are_ids or sorted(names) == [*range(len(lines))]):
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
