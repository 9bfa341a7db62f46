"""Trace, convert, check, and only then write."""

import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from few_shot.checkpoints import Model
from few_shot.core.runtime import full_precision
from few_shot.errors import FewShotError
from few_shot.export import onnx_format, paddle_format, web
from few_shot.export.graphs import build_graph, describe, with_pixels
from few_shot.export.int8_check import require_checkable, to_int8
from few_shot.export.preparation import write_preparation
from few_shot.export.targets import put_in_place, require_format, target_files
from few_shot.export.tracing import trace
from few_shot.predict.classifier import Classifier, as_classifier
from few_shot.storage import full_scratch, scratch_folder
from few_shot.utils import evaluating

log = logging.getLogger(__name__)

TOLERANCE = 1e-4

_WRITERS = {"onnx": onnx_format, "paddle": paddle_format, "web": onnx_format}


def export_model(
    model: Classifier | Model | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    format: str = "onnx",
    graph: str | None = None,
    int8: bool = False,
    pixels: bool = False,
) -> dict[str, Any]:
    """Write a graph, if it agrees with the model in the real runtime.

    `format` is "onnx", "paddle" or "web", which is a folder with a page. `graph` is "encoder",
    "classifier" (the default for a fitted Classifier or its file) or "episode" (the default
    otherwise). With `pixels`, it takes RGB bytes [N,H,W,3] of any size. The result has the `files`
    written, the `max_difference` from the model, and the graph's `card`.

    With `int8`, the ONNX graph that passed is then reduced, and checked again on the examples. The
    result's `int8` says how many of their answers changed.
    """
    targets, pixels = target_files(out, format, pixels), pixels or format == "web"
    require_format(format, int8)
    writer = _WRITERS[format]
    writer.require()
    classifier = as_classifier(model)
    encoder = classifier.encoder
    with evaluating(encoder.learner), scratch_folder() as folder:
        built = build_graph(classifier, graph)
        built = with_pixels(built, encoder) if pixels else built
        runtime = web.fetch_runtime(built, int8) if format == "web" else None
        gallery = require_checkable(built, getattr(classifier, "gallery_", None)) if int8 else None
        card = describe(built, encoder.model, encoder.invert)
        card["precision"] = "int8" if int8 else "float32"
        with full_precision():
            expected = [output for feed in built.probes for output in built.run(feed)]
        if not all(np.isfinite(answer).all() for answer in expected):
            raise FewShotError("The model gives NaN, so nothing was written. Use another model.")
        try:
            trace(built, folder)
            files = writer.convert(built, card, folder)
            answers = writer.run(files, built.probes, folder)
        except Exception as error:  # Paddle, ONNX and the runtimes share no type of error.
            require_scratch_room(folder, sum(4 * x.size for x in encoder.learner.parameters()))
            raise _refusal(str(error).strip() or repr(error), built.name, format) from error
        difference = _max_difference(answers, expected)
        if not difference <= TOLERANCE:
            cause = (
                f"In {writer.RUNTIME} it differs from the model by {difference:.2g}, "
                f"and the limit is {TOLERANCE:g}."
            )
            raise _refusal(cause, built.name, format)
        result = {"files": [*map(str, targets)], "max_difference": difference, "card": card}
        result |= {"int8": to_int8(files[0], built, gallery)} if gallery else {}
        files += web.write_page(files, runtime) if runtime else []
        put_in_place(files[: len(targets)], targets)
        result |= {} if pixels else {"preparation": str(write_preparation(targets[0].parent))}
    if (precision := encoder.model.card.precision) != "float32":
        log.info(
            "`predict` rounds to %s and the graph does not, so a tie may fall otherwise.", precision
        )
    return result


def require_scratch_room(folder: Path, size: int) -> None:
    """Paddle and its converter fail on a full disk without saying so."""
    if shutil.disk_usage(folder).free < size + (1 << 20):
        raise full_scratch()


def _max_difference(answers: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """Infinite if a shape is wrong, and NaN if an answer has one."""
    pairs = zip(answers, expected, strict=True)
    return float(np.max([abs(a - b).max() if a.shape == b.shape else np.inf for a, b in pairs]))


def _refusal(cause: str, graph: str, format: str) -> FewShotError:
    other_format = "paddle" if format == "onnx" else "onnx"
    simpler = {
        "episode": ", or --graph classifier with --support DIR",
        "classifier": ", or --graph encoder",
    }
    return FewShotError(
        f"Cannot export the {graph} graph, so nothing was written. {cause}\n"
        f"Try --format {other_format}{simpler.get(graph, '')}."
    )
