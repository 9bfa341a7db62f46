import shutil

import pytest

from few_shot.datasets import draw_glyph
from tests.pages import run_python_on
from tests.predict.samples import save


@pytest.fixture
def run_page(model_file, support, tmp_path, monkeypatch):
    """Runs a page's Python among the files that it mentions."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/proto-omniglot").mkdir(parents=True)
    shutil.copy(model_file, "runs/proto-omniglot/best.safetensors")
    for index, name in enumerate(["a.png", "b.jpg", "more/gamma/1.png", "unlabelled/1.png"]):
        save(draw_glyph(index, 5), tmp_path / name)
    return run_python_on


def test_the_page_on_prediction(run_page):
    assert run_page("docs/predict.md")["probabilities"].shape == (1, 3)


@pytest.mark.slow
def test_the_page_on_deployment(run_page, onnx_extra):
    assert run_page("docs/deploy.md")["result"]["card"]["graph"] == "classifier"
