"""What can be asked for: the graphs with their inputs and outputs, and the files of `--out`."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from few_shot.checkpoints.graph_files import is_graph_file
from few_shot.errors import FewShotError
from few_shot.storage import atomic_path


class Signature(NamedTuple):
    inputs: dict[str, str]  # name -> one letter for each axis
    outputs: dict[str, str]


SIGNATURES = {
    "encoder": Signature({"images": "NCHW"}, {"features": "NF"}),
    "classifier": Signature({"images": "NCHW"}, {"probabilities": "NK"}),
    "inspection": Signature({"images": "NCHW"}, {"anomaly": "N", "map": "Nhw"}),
    "episode": Signature(
        {"support": "SCHW", "support_labels": "SK", "query": "QCHW"}, {"probabilities": "QK"}
    ),
}


FORMATS = ("onnx", "paddle", "web")
WEB_FILES = "graph.onnx", "card.json", "index.html", "model.js", "runtime.js"

_PADDLE_SUFFIXES = (".json", ".pdiparams", ".card.json")


def target_files(out: str | os.PathLike[str], format: str, pixels: bool = False) -> list[Path]:
    """The graph's own file first. It refuses to replace a file that is not an earlier export."""
    if format not in FORMATS:
        raise FewShotError(f"--format must be one of {', '.join(FORMATS)}, not {format!r}.")
    if format == "web":
        return _web_files(Path(out))
    path, example = Path(out), "graph.onnx" if format == "onnx" else "graph"
    if path.is_dir() or os.fspath(out).endswith(("/", os.sep)):
        raise FewShotError(f"--out {out} is a folder. Name the graph, as in {path / example}.")
    suffix = path.suffix.lower()
    if format == "onnx":
        if suffix != ".onnx":
            raise FewShotError(
                f"The name of an ONNX file must end in .onnx, and {path} does not. "
                "Change --out, or add --format paddle."
            )
        return _replaceable([path, *[path.with_suffix(".card.json")] * pixels], "an ONNX graph")
    if suffix == ".onnx":
        raise FewShotError(f"{path} is a name for ONNX. Change --out, or leave --format out.")
    stem = path.stem if suffix in _PADDLE_SUFFIXES else path.name
    return _replaceable([path.with_name(stem + end) for end in _PADDLE_SUFFIXES], "a Paddle graph")


def _web_files(folder: Path) -> list[Path]:
    files = [folder / name for name in WEB_FILES]
    is_earlier = all(map(is_graph_file, files[:2]))
    if folder.is_file() or (any(each.exists() for each in files) and not is_earlier):
        raise FewShotError(f"The page would replace files of yours at {folder}. Change --out.")
    return files


def write_card(card: Mapping[str, Any], folder: Path) -> Path:
    (file := folder / "card.json").write_text(json.dumps(card, indent=2) + "\n", encoding="ascii")
    return file


def _replaceable(files: list[Path], kind: str) -> list[Path]:
    for file in files:
        if file.is_dir():
            raise FewShotError(f"The graph would replace the folder {file}. Change --out.")
        # An empty file, as `mktemp` leaves, holds nothing to lose.
        if file.is_file() and file.stat().st_size and not is_graph_file(file):
            raise FewShotError(
                f"The graph would replace {file}, which is not {kind}. Change --out."
            )
    return files


def put_in_place(files: Sequence[Path], targets: Sequence[Path]) -> None:
    """No target is replaced until all the files have been copied beside their targets."""
    with ExitStack() as stack:
        for file, target in zip(files, targets, strict=True):
            shutil.copyfile(file, stack.enter_context(atomic_path(target)))


def require_format(format: str, int8: bool) -> None:
    if int8 and format == "paddle":
        raise FewShotError(f"--int8 is for ONNX. Leave it out, or leave out --format {format}.")
