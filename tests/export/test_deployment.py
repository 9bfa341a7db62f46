"""From the command to the examples, which must work without this package."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmarks.photographs import photograph
from few_shot.checkpoints import Card, Model
from few_shot.datasets import ImageSettings, draw_glyph, prepare_image
from few_shot.datasets.files import list_images
from few_shot.datasets.images import STYLES
from few_shot.export.__main__ import main
from few_shot.export.graphs import Graph, describe
from few_shot.methods import ProtoOptions
from few_shot.predict import Classifier
from tests.datasets import miniature
from tests.export.agreement import in_both_formats
from tests.export.conftest import EXAMPLES
from tests.predict.samples import write_queries, write_support

# Runs a script with some modules made impossible to import.
WITHOUT = """
import os, runpy, sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
sys.argv = sys.argv[2:]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@in_both_formats("graph", [("classifier", "onnx"), ("episode", "paddle")])
def test_an_example_prints_predicts_labels(graph, format, out, model_file, tmp_path, capfd):
    support = write_support(tmp_path / "dark", change=ImageOps.invert)
    queries = write_queries(tmp_path / "pile", ImageOps.invert)
    examples = ["--support", str(support)]
    at_export, at_run = (examples, []) if graph == "classifier" else ([], examples)
    flags = ["--out", str(out), "--format", format, "--invert", "--json", *at_export]
    assert main([str(model_file), *flags]) == 0
    assert json.loads(capfd.readouterr().out)["card"]["graph"] == graph

    script, absent = {
        "onnx": ("deploy_onnxruntime.py", "few_shot paddle onnx"),
        "paddle": ("deploy_paddle_inference.py", "few_shot onnxruntime"),
    }[format]
    done = subprocess.run(
        [sys.executable, "-B", "-c", WITHOUT, absent, EXAMPLES / script, out, *queries, *at_run],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"PYTHONIOENCODING": "utf-8"},
    )
    assert done.returncode == 0, done.stderr
    rows = [line.split("\t") for line in done.stdout.splitlines() if "\t" in line]
    classifier = Classifier(model_file, invert=True).fit(support)
    assert [row[0] for row in rows] == classifier.predict(queries).tolist()
    expected = classifier.predict_proba(queries).max(axis=1)
    np.testing.assert_allclose([float(row[1]) for row in rows], expected, atol=1e-4)


def test_an_onnx_graph_names_its_axes_and_loads_quietly(onnx_extra, model_file, tmp_path, capfd):
    import onnx
    import onnxruntime

    out = str(tmp_path / "graph.onnx")
    assert main([str(model_file), "--out", out]) == 0
    assert "support_labels [S,K]" in capfd.readouterr().out
    onnx.checker.check_model(out, full_check=True)
    session = onnxruntime.InferenceSession(out, providers=["CPUExecutionProvider"])
    assert {port.name: port.shape for port in session.get_inputs() + session.get_outputs()} == {
        "support": ["S", 1, 28, 28],
        "support_labels": ["S", "K"],
        "query": ["Q", 1, 28, 28],
        "probabilities": ["Q", "K"],
    }
    assert capfd.readouterr().err == ""


def assert_prepared_alike(prepare, files, settings, invert):
    graph = Graph("encoder", None, None, {}, {}, [])
    card = describe(graph, Model(None, Card("proto", ProtoOptions(), images=settings)), invert)
    for file in files:
        actual, expected = prepare(file, card["images"]), prepare_image(file, settings, invert)
        np.testing.assert_array_equal(actual, expected, str(file), strict=True)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("style", STYLES)
def test_the_example_prepares_images_as_the_package_does(
    style, channels, invert, example, tmp_path
):
    noise = np.random.default_rng(0).integers(256, size=(231, 301, 4), dtype=np.uint8)
    colour, turned = Image.fromarray(noise), Image.Exif()
    turned[0x0112] = 6
    colour.save(tmp_path / "alpha.png")
    colour.convert("RGB").save(tmp_path / "turned.jpg", exif=turned)
    colour.convert("CMYK").save(tmp_path / "cmyk.jpg")
    colour.convert("P").save(tmp_path / "palette.gif")
    colour.crop((0, 0, 301, 5)).save(tmp_path / "strip.png")
    Image.new("L", (9, 9), 200).save(tmp_path / "blank.bmp")
    Image.fromarray(noise[..., 0].astype(np.uint16) * 201).save(tmp_path / "deep.png")
    Image.fromarray(noise[..., 0].astype(np.int32) * 201).save(tmp_path / "wide.tif")
    Image.fromarray(noise[..., 0] / np.float32(255)).save(tmp_path / "float.tif")
    prepare, settings = example("deploy_onnxruntime").prepare, ImageSettings(style, 20, channels)
    assert_prepared_alike(prepare, list_images(tmp_path), settings, invert)


@pytest.mark.parametrize("invert", [False, True])
def test_the_example_tidies_as_the_package_does(invert, example, tmp_path):
    rng = np.random.default_rng(0)
    for kind in "ruled", "chalk", "canvas":
        (tmp_path / f"{kind}.png").write_bytes(photograph(draw_glyph(1, 0), rng, kind))
    turned = Image.Exif()
    turned[0x0112] = 6
    draw_glyph(2, 0, 200).convert("CMYK").save(tmp_path / "turned.jpg", exif=turned)
    Image.fromarray(np.asarray(draw_glyph(3, 0), np.uint16) * 201).save(tmp_path / "deep.png")
    prepare, settings = example("deploy_onnxruntime").prepare, ImageSettings(draft=True, tidy=True)
    assert_prepared_alike(prepare, list_images(tmp_path), settings, invert)


def test_the_example_names_a_blank_page_and_a_missing_step(example, tmp_path, capsys, monkeypatch):
    prepare, settings = example("deploy_onnxruntime").prepare, {"tidy": True, "invert": False}
    settings |= {"size": 32, "channels": 1, "mean": [0], "deviation": [1]}
    draw_glyph(1, 0).save(tmp_path / "drawn.png")
    Image.new("L", (50, 50), 200).save(tmp_path / "empty.png")
    for name in "drawn.png", "empty.png":
        prepare(tmp_path / name, settings)
        assert (f"{name} seems blank" in capsys.readouterr().err) == (name == "empty.png")
    monkeypatch.setitem(sys.modules, "tidying", None)
    with pytest.raises(SystemExit, match="needs a copy of"):
        prepare(tmp_path / "drawn.png", settings)


def test_the_examples_tidying_needs_no_package():
    script = EXAMPLES / "tidying.py"
    subprocess.run([sys.executable, "-B", "-c", WITHOUT, "few_shot paddle", script], check=True)


def test_the_example_follows_the_cards_depth_and_draft(example, tmp_path):
    values = miniature.noise(231, 301)
    Image.fromarray(values.astype(np.uint16) << 4).save(tmp_path / "camera.png")
    Image.fromarray(values).save(tmp_path / "turned.tif", tiffinfo={0x0112: 6})
    Image.fromarray(values).save(tmp_path / "odd.jpg", exif=miniature.ODD_EXIF)
    settings = ImageSettings("photo", 20, 3, bit_depth=12, draft=True)
    prepare = example("deploy_onnxruntime").prepare
    assert_prepared_alike(prepare, list_images(tmp_path), settings, False)


@pytest.mark.parametrize("settings", [ImageSettings(), ImageSettings("photo", 32, 3)], ids=str)
def test_the_example_prepares_the_sample_formats_alike(settings, example, shared, tmp_path):
    with zipfile.ZipFile(shared / "data" / "image_formats.zip") as archive:
        archive.extractall(tmp_path)
    files = list_images(tmp_path)
    assert len(files) >= 170
    assert_prepared_alike(example("deploy_onnxruntime").prepare, files, settings, False)


def test_the_example_names_a_file_that_it_cannot_read(example, tmp_path):
    (tmp_path / "text.png").write_text("no image")
    for path in tmp_path / "text.png", tmp_path / "missing.png", tmp_path:
        with pytest.raises(SystemExit, match="Cannot read") as stop:
            example("deploy_onnxruntime").prepare_all([path], {"invert": False})
        assert str(path) in stop.value.code
