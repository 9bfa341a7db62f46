"""Telling the files of an exported graph from other files, by how they start."""

import re
from pathlib import Path

_STARTS = (
    rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]",  # ONNX: the IR version, and a next field
    rb'\s*\{\s*"base_code"',  # Paddle's program
    rb"\x00{16}[^\x00]",  # its weights: two versions and no LoD, then a description's length
    rb'\s*\{\s*"format":\s*\d+,\s*"graph"',  # its card
)


def is_graph_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return False
    return any(re.match(pattern, start) for pattern in _STARTS)
