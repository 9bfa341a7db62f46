"""From the command to the examples, which must work without this package."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
from PIL import Image, ImageOps

from benchmarks.photographs import photograph
from few_shot.datasets import ImageSettings, draw_glyph, prepare_image
from few_shot.datasets.files import list_images
from few_shot.export import export_model
from few_shot.export.__main__ import main
from few_shot.export.preparation import write_preparation
from few_shot.images.preparing import STYLES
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


PREPARE = """
import json, sys
import numpy as np
sys.modules.update(dict.fromkeys(["few_shot", "paddle"]))
from few_shot_images import prepare
cards, *files = sys.argv[1:]
np.savez("prepared", *[[prepare(file, card) for file in files] for card in json.loads(cards)])
"""


def test_the_code_beside_a_graph_prepares_images_as_the_package_does(tmp_path):
    noise, turned = miniature.noise(231, 301, 4), Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(noise).save(tmp_path / "alpha.png")
    Image.fromarray(noise).convert("CMYK").save(tmp_path / "turned.jpg", exif=turned)
    Image.fromarray(noise[..., 0].astype(np.uint16) << 4).save(tmp_path / "camera.png")
    Image.fromarray(noise[..., 0] / np.float32(250)).save(tmp_path / "past one.tif")
    Image.fromarray(noise[..., 0].astype(np.uint16)).save(tmp_path / "x-ray.tif", tiffinfo={262: 0})
    (tmp_path / "chalk.jpg").write_bytes(
        photograph(draw_glyph(1, 0), np.random.default_rng(0), "chalk")
    )
    files, folder = list_images(tmp_path), write_preparation(tmp_path)
    kinds = [ImageSettings(style, 20, 3, bit_depth=12) for style in STYLES]
    kinds += [
        ImageSettings(tidy=True, bit_depth=12),
        ImageSettings.imagenet(9, bit_depth=12, draft=True),
    ]
    cases = [(settings, invert) for settings in kinds for invert in (False, True)]
    cards = json.dumps([settings.to_card(invert) for settings, invert in cases])
    subprocess.run([sys.executable, "-c", PREPARE, cards, *files], cwd=tmp_path, check=True)
    for found, case in zip(np.load(tmp_path / "prepared.npz").values(), cases, strict=True):
        np.testing.assert_array_equal(found, [prepare_image(x, *case) for x in files], strict=True)
    assert not any(file.is_symlink() for file in [*folder.rglob("*"), *EXAMPLES.iterdir()])


def run_example(*words):
    command = [sys.executable, "-B", EXAMPLES / "deploy_onnxruntime.py", *words]
    return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")


def test_the_example_runs_a_graph_that_takes_pixels(onnx_extra, tmp_path):
    files = [tmp_path / f"{x}.png" for x in range(3)]
    for place, file in enumerate(files):
        pixels = np.random.default_rng(place).integers(0, 256, (5, 4, 4), np.uint8)
        Image.fromarray(pixels).resize((50 + 9 * place, 40)).save(file)
    classifier = Classifier("proto-cifar-fs").fit(files[:2], ["a", "b"])
    export_model(classifier, tmp_path / "a.onnx", pixels=True)
    shutil.rmtree(tmp_path / "few_shot_images", ignore_errors=True)
    rows = [x.split("\t") for x in run_example(tmp_path / "a.onnx", *files).stdout.splitlines()]
    expected = classifier.predict_proba(files).max(axis=1)
    np.testing.assert_allclose([float(row[1]) for row in rows], expected, atol=0.01)


def test_the_example_refuses_more_classes_than_maml_has_outputs(onnx_extra, tmp_path):
    for character in range(6):
        (tmp_path / f"six/{character}").mkdir(parents=True)
        draw_glyph(character, 0).save(file := tmp_path / f"six/{character}/a.png")
    export_model("maml-omniglot", tmp_path / "a.onnx")
    done = run_example(tmp_path / "a.onnx", file, "--support", tmp_path / "six")
    assert done.returncode and "head for 5 classes" in done.stderr
