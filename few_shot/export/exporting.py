"""Trace, convert, check, and only then write."""

import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from few_shot.checkpoints import Model
from few_shot.core.runtime import full_precision
from few_shot.errors import FewShotError
from few_shot.export import onnx_format, paddle_format
from few_shot.export.graphs import build_graph, describe, embedder_of
from few_shot.export.int8_check import require_checkable, to_int8
from few_shot.export.targets import put_in_place, require_format, target_files
from few_shot.export.tracing import trace
from few_shot.predict.classifier import Classifier, as_classifier
from few_shot.utils import evaluating

log = logging.getLogger(__name__)

TOLERANCE = 1e-4

_WRITERS = {"onnx": onnx_format, "paddle": paddle_format}


def export_model(
    model: Classifier | Model | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    format: str = "onnx",
    graph: str | None = None,
    int8: bool = False,
) -> dict[str, Any]:
    """Write a graph, if it agrees with the model in the real runtime.

    `format` is "onnx" or "paddle". `graph` is "encoder", "classifier" (the default for a fitted
    Classifier or its file) or "episode" (the default otherwise). The result has the `files`
    written, the `max_difference` from the model, and the graph's `card`.

    With `int8`, the ONNX graph that passed is then reduced, and checked again on the examples. The
    result's `int8` says how many of their answers changed.
    """
    targets = target_files(out, format)
    require_format(format, int8)
    writer = _WRITERS[format]
    writer.require()
    classifier = as_classifier(model)
    embedder = embedder_of(classifier)
    with evaluating(embedder.learner), tempfile.TemporaryDirectory() as temporary:
        built, folder = build_graph(classifier, graph), Path(temporary)
        fit = require_checkable(built, classifier._fit) if int8 else None
        card = describe(built, embedder.model, embedder.reader.invert)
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
            raise _refusal(str(error).strip() or repr(error), built.name, format) from error
        difference = _max_difference(answers, expected)
        if not difference <= TOLERANCE:
            cause = (
                f"In {writer.RUNTIME} it differs from the model by {difference:.2g}, "
                f"and the limit is {TOLERANCE:g}."
            )
            raise _refusal(cause, built.name, format)
        result = {"files": [*map(str, targets)], "max_difference": difference, "card": card}
        result |= {"int8": to_int8(files[0], built, fit)} if fit else {}
        put_in_place(files, targets)
    if (precision := embedder.model.card.precision) != "float32":
        log.warning(
            "This model predicts in %s, and its graph was checked against float32, so the two may "
            "differ near a tie. If they must agree, fit it with --precision float32.",
            precision,
        )
    return result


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
