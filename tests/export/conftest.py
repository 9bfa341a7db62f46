import importlib
import importlib.util
from pathlib import Path

import pytest

from tests.predict.conftest import model_file, queries, support  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def onnx_extra():
    for module in ("onnx", "onnxruntime", "paddle2onnx"):
        if not importlib.util.find_spec(module):
            pytest.skip(f"{module} is missing: install the onnx extra")


@pytest.fixture(params=["onnx", "paddle"])
def format(request):
    if request.param == "onnx":
        request.getfixturevalue("onnx_extra")
    return request.param


@pytest.fixture
def out(format, tmp_path):
    return tmp_path / "导出 here" / ("图.onnx" if format == "onnx" else "图")


@pytest.fixture
def example(monkeypatch):
    """Imports an example by name."""
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.fixture
def open_graph(format, example):
    """The examples' way to run a graph, which shares no code with the exporter's own check."""
    name = "deploy_onnxruntime" if format == "onnx" else "deploy_paddle_inference"
    return lambda path: example(name).open_graph(str(path))
