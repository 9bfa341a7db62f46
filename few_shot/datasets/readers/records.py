"""JSON: a record for each image, Label Studio's export, and two few-shot libraries' lists.

A row's `line` is its place in the list.
"""

import json
import re
from typing import Any

from few_shot.datasets.readers.columns import under
from few_shot.datasets.readers.table import NoLabelsError, Row, Table, lines_of, several_labels
from few_shot.errors import FewShotError
from few_shot.images.sources import DataFile


def read_json(file: DataFile, text: str) -> Table | None:
    try:
        if file.path.suffix.lower() == ".jsonl":
            content = [_record(file, *each) for each in lines_of(text)]
        else:
            content = json.loads(text)
        if isinstance(content, list):
            return _records(file, [_label_studio(file, *each) for each in enumerate(content, 1)])
        if has_roots := "class_roots" in content:  # EasyFSL
            files, labels = content["class_roots"], content["class_names"]
        else:  # CloserLookFewShot
            files = content["image_names"]
            labels = [content["label_names"][number] for number in content["image_labels"]]
        pairs = list(zip(files, labels, strict=True))
    except FewShotError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        if not re.search('"class_roots"|"image_names"', text):
            return None
        raise FewShotError(
            f"{file} is not JSON with the lists class_names and class_roots, of equal length "
            f"({error!r}). Correct it, or give a CSV file with the columns filename and label."
        ) from error
    rows = [Row(place, str(path), str(name)) for place, (path, name) in enumerate(pairs, 1)]
    return Table(file, rows, names_folders=has_roots)


def _record(file: DataFile, number: int, line: str) -> Any:
    try:
        return json.loads(line)
    except ValueError as error:
        raise NoLabelsError(
            f"Line {number} of {file} is not one whole JSON record. Correct it, or remove it."
        ) from error


def _records(file: DataFile, records: list[dict[str, Any]]) -> Table | None:
    nested = {key for each in records for key, x in each.items() if isinstance(x, list | dict)}
    header = [
        key for key in dict.fromkeys(x for each in records for x in each) if key not in nested
    ]
    cells = [[record.get(key) for key in header] for record in records]
    body = [["" if cell is None else str(cell).strip() for cell in row] for row in cells]
    return under(file, header, list(enumerate(body, 1)))


def _label_studio(file: DataFile, place: int, task: dict[str, Any]) -> dict[str, Any]:
    """As a plain record, if it is one of that program's tasks."""
    if not {"data", "annotations"} <= task.keys():
        return task
    results = [result["value"] for each in task["annotations"] for result in each["result"]]
    if len(labels := sorted({label for value in results for label in value["choices"]})) > 1:
        raise several_labels(file, place, labels)
    return {"image": task["data"]["image"], "label": "".join(labels)}
