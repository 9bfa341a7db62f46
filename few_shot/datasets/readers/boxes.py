"""Labels for detection or segmentation, which are refused: an image has one class here."""

import re
from collections.abc import Collection, Sequence
from itertools import islice

from few_shot.errors import FewShotError
from few_shot.images.sources import DataFile

_FORMATS = {
    "COCO": (".json", rb'"bbox"|"images"\s*:\s*\[\s*\{[^]]*"file_name"'),
    "LabelMe": (".json", rb'"shapes"\s*:\s*\[\s*\{'),
    "Label Studio": (".json", rb'"(rectangle|polygon|brush)labels"'),
    "Hugging Face": (".jsonl", rb'"bbox"'),
    "Pascal VOC": (".xml", rb"<bndbox>"),
    "YOLO": (".txt", rb"\A\s*\d+( +[01]?\.\d+| +[01]){4,}\s"),
}
_FILES_SAMPLED, _BYTES_READ = 20, 1 << 20


def refuse_boxes(files: Sequence[DataFile], classes: Collection[str] = ()) -> None:
    """Boxes may lie beside class folders, if it is those `classes` that they are labelled with."""
    for name, (suffix, pattern) in _FORMATS.items():
        for file in islice((x for x in files if x.path.suffix.lower() == suffix), _FILES_SAMPLED):
            with file.open() as stream:
                start = stream.read(_BYTES_READ) + b"\n"
            labels = re.findall(rb'(?:<name>|"label": ?")([^<"]+)', start)
            if re.search(pattern, start) and not {x.decode(errors="replace") for x in labels} & {
                *classes
            }:
                raise FewShotError(
                    f"{file} holds boxes for detection, in the format of {name}, and here an "
                    "image has one class. Crop each box into the folder of its class; or, if the "
                    "folders are the classes, move such files away."
                )
