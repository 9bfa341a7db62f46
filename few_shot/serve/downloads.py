"""A classifier as a file to take away."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from few_shot.predict.classifier import Classifier
from few_shot.serve.limits import Refusal


def classifier_file(classifier: Classifier) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        classifier.save(file := Path(folder, "served.classifier"))
        return file.read_bytes()


def onnx_graph(classifier: Classifier, plugins: Sequence[str]) -> bytes:
    """In a process of its own, since tracing switches all of Paddle's threads to static mode."""
    with tempfile.TemporaryDirectory() as folder:
        classifier.save(file := Path(folder, "served.classifier"))
        graph = file.with_suffix(".onnx")
        command = [sys.executable, "-m", "few_shot.export", str(file), "--out", str(graph)]
        done = subprocess.run(
            [*command, *(f"--plugin={plugin}" for plugin in plugins)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            cause = done.stderr.rpartition("error: ")[2].strip()[-1000:]
            raise Refusal(501, cause or f"The export stopped with status {done.returncode}.")
        return graph.read_bytes()
