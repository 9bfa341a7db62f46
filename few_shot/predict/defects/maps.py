"""Heat maps over the images, as files in a folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from few_shot.embed.encoder import Encoder
from few_shot.errors import FewShotError
from few_shot.predict.defects.finding import Finding
from few_shot.predict.rows import Row, Writer
from few_shot.storage import write_atomically

SUFFIX = ".map.jpg"

_MOST_SIDE = 2048


def map_writer(folder: Path, paths: Sequence[str], encoder: Encoder) -> Writer:
    """The maps lie as their images do, below the folder that all of those share."""
    if not encoder.model.inspects:
        raise FewShotError("--maps is for the model `defects`. Leave it out.")
    shared = os.path.commonpath([Path(os.path.abspath(path)).parent for path in paths])  # noqa: PTH100

    def write(row: Row) -> None:
        if isinstance(row.answer, Finding):
            picture = row.answer.over(encoder.picture(row.path, _MOST_SIDE))
            write_atomically(folder / (os.path.relpath(row.path, shared) + SUFFIX), picture)

    return write
