"""A classifier as a file to take away."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from few_shot.errors import DiskError
from few_shot.predict.classifier import Classifier
from few_shot.serve.limits import Refusal
from few_shot.serve.pile import images_of, without_images
from few_shot.storage import full_scratch, scratch_folder


def _saved(classifier: Classifier, folder: Path) -> Path:
    """Without the pile, whose labelled images stay as examples."""
    file = folder / "served.classifier"
    try:
        classifier.copy().edit(lambda x: without_images(x, images_of(x))).save(file)
    except DiskError as error:
        raise full_scratch() from error
    return file


def classifier_file(classifier: Classifier) -> bytes:
    with scratch_folder() as folder:
        file = _saved(classifier, folder)
        return file.read_bytes()


def exported(
    classifier: Classifier, plugins: Sequence[str], format: str = "onnx", int8: bool = False
) -> bytes:
    """An ONNX graph, or a zip of the page.

    In a process of its own, since tracing switches all of Paddle's threads to static mode.
    """
    with scratch_folder() as folder:
        file, graph = _saved(classifier, folder), folder / f"graph.{format}"
        command = [sys.executable, "-m", "few_shot.export", str(file), "--out", str(graph)]
        command += ["--format", format, *["--int8"] * int8]
        done = subprocess.run(
            [*command, *(f"--plugin={plugin}" for plugin in plugins)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            cause = done.stderr.rpartition("error: ")[2].strip()[-1000:]
            if cause.startswith(str(full_scratch())[:20]):
                raise full_scratch()
            raise Refusal(
                501, cause or f"The export stopped with status {done.returncode}.", "export"
            )
        return Path(
            shutil.make_archive(str(graph), "zip", graph) if graph.is_dir() else graph
        ).read_bytes()
