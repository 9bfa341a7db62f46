"""The outside of a classifier file: how it is recognised, its version, and its checksum."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from few_shot.errors import FewShotError
from few_shot.storage import read_tensors, write_tensors

CLASSIFIER_FORMAT = 1

_KIND = "classifier"


def is_classifier_header(header: Any) -> bool:
    return isinstance(header, dict) and header.get("kind") == _KIND


def is_classifier_file(path: object) -> bool:
    """False for a file that cannot be read, which loading it will then explain."""
    if not (isinstance(path, str | os.PathLike) and os.path.isfile(path)):  # noqa: PTH113
        return False
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return is_classifier_header(json.loads((file.metadata() or {}).get("card", "null")))
    except (OSError, ValueError, RecursionError, safetensors.SafetensorError):
        return False


def require_replaceable(path: Path, writer: str) -> None:
    """A slip in the name must not cost a photo or a model. `writer` is a flag or a call."""
    if os.path.isfile(path) and path.stat().st_size and not is_classifier_file(path):  # noqa: PTH113
        raise FewShotError(
            f"{writer} would replace {path}, which is not a classifier file, or is one that is cut "
            "short. Give another name, or delete it."
        )
    if path.suffix.lower() == ".onnx":
        raise FewShotError(
            f"{writer} writes a classifier file, and no ONNX graph. Name it "
            f"{path.with_suffix('.classifier')}, and give that to `few-shot export`."
        )


def write_classifier_file(
    path: str | os.PathLike[str], tensors: Mapping[str, np.ndarray], content: Mapping[str, Any]
) -> None:
    require_replaceable(Path(path), "save()")
    header = {"kind": _KIND, "format": CLASSIFIER_FORMAT, **content}
    write_tensors(path, tensors, header | {"crc32": _checksum(tensors, header)})


@contextmanager
def opened_classifier_file(
    path: str | os.PathLike[str],
) -> Iterator[tuple[dict[str, np.ndarray], dict[str, Any]]]:
    """Its arrays and its header. In the block, a missing or misshapen one is the file's fault."""
    remedy = "Give a file that `few-shot fit` or `Classifier.save` wrote."
    if not os.path.isfile(path):  # noqa: PTH113  It never raises.
        raise FewShotError(f"There is no file {path}. {remedy}")
    tensors, header = read_tensors(path)
    if not is_classifier_header(header):
        raise FewShotError(f"{path} is not a classifier file. {remedy}")
    if isinstance(version := header.get("format"), int) and version > CLASSIFIER_FORMAT:
        raise FewShotError(
            f"{path} has classifier format {version}, and this release reads up to "
            f"{CLASSIFIER_FORMAT}. Upgrade few-shot-paddle."
        )
    try:
        if header.pop("crc32") != _checksum(tensors, header):
            raise ValueError("its checksum is wrong")
        yield tensors, header
    except FewShotError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, AssertionError) as error:
        cause = f"no {error}" if isinstance(error, KeyError) else error
        raise FewShotError(
            f"{path} is damaged ({cause}). Copy it from its source, or delete it and fit again."
        ) from error


def header_of(path: str | os.PathLike[str]) -> dict[str, Any]:
    with opened_classifier_file(path) as (_, header):
        return header


def _checksum(tensors: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> int:
    # There and back, so that keys are text, as they are when the file is read.
    checksum = zlib.crc32(json.dumps(json.loads(json.dumps(header)), sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(np.ascontiguousarray(tensors[name]).reshape(-1).data, checksum)
    return checksum
