"""What the readers of tables give, and the text that they start from."""

import io
import json
from collections.abc import Sequence
from typing import NamedTuple

from few_shot.datasets.files import ENCODING_REMEDY
from few_shot.errors import FewShotError, some_of
from few_shot.images.sources import DataFile

Classes = dict[str, list[DataFile]]
Parts = dict[str, Classes]


class Row(NamedTuple):
    line: int
    file: str
    label: str | None  # "" if the image has none, and None if its folder's name is meant
    part: str = ""


class Table(NamedTuple):
    file: DataFile
    rows: list[Row]
    names_folders: bool = False  # whether a row may stand for all the images of a folder
    is_headed: bool = True  # False if no heading says that the labels are labels


class NoLabelsError(FewShotError):
    """The file is something else than a table of labels."""


def text_of(file: DataFile, encoding: str | None) -> str:
    with file.open() as stream:
        content = stream.read()
    marked = json.detect_encoding(content)  # By its byte-order mark, or else UTF-8.
    try:
        return content.decode(encoding if encoding and marked == "utf-8" else marked)
    except UnicodeError as error:
        raise FewShotError(
            f'{file} is not {encoding or "UTF-8"} text. Save it as "CSV UTF-8", or '
            f"{ENCODING_REMEDY}, or cp1252 for Western."
        ) from error


def lines_of(text: str) -> list[tuple[int, str]]:
    numbered = enumerate(io.StringIO(text, newline=None), 1)
    return [(number, line.strip()) for number, line in numbered if line.strip()]


def several_labels(file: DataFile, line: int, labels: Sequence[str]) -> FewShotError:
    return FewShotError(
        f"Line {line} of {file} gives one image several labels: {some_of(labels, 5)}. "
        "An image has one class here, so keep one label, or remove the row."
    )
