"""A page that runs a classifier's graph in the browser, on ONNX Runtime Web.

A page that is opened from the disk may load scripts but may not fetch, so the graph and the
runtime are written as scripts.
"""

import base64
import json
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path

import pooch

from few_shot.errors import FewShotError
from few_shot.export.graphs import Graph
from few_shot.export.targets import WEB_FILES
from few_shot.settings import cache_path

_ARCHIVE = "onnxruntime-web-1.22.0.tgz"
_URL = f"https://registry.npmjs.org/onnxruntime-web/-/{_ARCHIVE}"
_SHA256 = "e293551f9d36d003e293d0f2937fee7b3dfdcef76d71d1449b55e2d4157c7aea"
_PARTS = {
    "library": "ort.wasm.min.mjs",
    "loader": "ort-wasm-simd-threaded.mjs",
    "binary": "ort-wasm-simd-threaded.wasm",
}
_MOST_BYTES = 150_000_000


def fetch_runtime(graph: Graph, int8: bool) -> Path:
    """Once it is clear that the graph suits a page."""
    if graph.name != "classifier":
        raise FewShotError("The page runs a classifier. Give its file, or examples as --support.")
    size = sum(int(each.size) for each in graph.learner.parameters()) * (1 if int8 else 4)
    if size > _MOST_BYTES:
        raise FewShotError(
            f"At {size / 1e6:.0f} MB this graph is too large for a page. Make it small with "
            "`few-shot distill`, or add --int8."
        )
    try:
        return Path(pooch.retrieve(_URL, f"sha256:{_SHA256}", _ARCHIVE, cache_path() / "web"))
    except (OSError, ValueError) as error:
        raise FewShotError(
            f"Cannot download ONNX Runtime Web: {str(error).rstrip('.')}. Try again, or get {_URL} "
            f"and put it in {cache_path() / 'web'}."
        ) from error


def write_page(files: Sequence[Path], runtime: Path) -> list[Path]:
    """From the graph and its card, the rest of WEB_FILES, beside them."""
    (graph, card), (page, model, script) = files, (files[0].with_name(x) for x in WEB_FILES[2:])
    shutil.copyfile(Path(__file__).with_name("page.html"), page)
    content = {"card": json.loads(card.read_bytes()), "graph": _text_of(graph.read_bytes())}
    model.write_text(f"const MODEL = {json.dumps(content)};\n", "ascii")
    with tarfile.open(runtime) as archive:
        members = {key: archive.extractfile(f"package/dist/{x}") for key, x in _PARTS.items()}
        parts = {key: _text_of(file.read()) for key, file in members.items() if file}
    notice = "// ONNX Runtime Web. Copyright (c) Microsoft Corporation. MIT License."
    script.write_text(f"{notice}\nconst RUNTIME = {json.dumps(parts)};\n", "ascii")
    return [page, model, script]


def _text_of(content: bytes) -> str:
    return base64.b64encode(content).decode()
