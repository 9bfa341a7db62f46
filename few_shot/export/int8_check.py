"""Whether a graph in int8 still answers its examples as the one in float32 does."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from few_shot.embed.encoder import Encoder
from few_shot.errors import FewShotError, some_of
from few_shot.export import onnx_format
from few_shot.export.graphs import Graph, image_settings
from few_shot.export.probes import Feed, as_pixels
from few_shot.gallery.example import Example
from few_shot.gallery.gallery import Gallery
from few_shot.gallery.learning import source_of
from few_shot.images.preparing import prepare_image
from few_shot.predict import heads
from few_shot.predict.unknown import Rule

MOST_CHANGED = 0.02  # of the examples' answers
MOST_MOVED = 0.05  # the mean, over the examples, of the largest change in an output
_MOST_EXAMPLES = 200


def require_checkable(graph: Graph, gallery: Gallery | None) -> Gallery:
    if graph.name == "episode" or gallery is None or not gallery.examples:
        raise FewShotError(
            "--int8 checks a classifier or encoder graph on examples of your classes. Give "
            "--support DIR or a classifier file (in Python, a fitted Classifier)."
        )
    answers_features = (
        gallery.encoder.learner.takes_features and not gallery.encoder.learner.wants_map
    )
    if graph.name == "encoder" and not (answers_features and len(gallery.labels) > 1):
        raise FewShotError(
            "--int8 cannot be checked on this classifier's encoder alone. Use --graph classifier."
        )
    return gallery


def to_int8(file: Path, graph: Graph, gallery: Gallery) -> dict[str, Any]:
    """Rewrite the ONNX `file`, and say what changed; or raise if too much did."""
    from few_shot.export.int8 import quantise

    examples = gallery.examples[:: -(-len(gallery.examples) // _MOST_EXAMPLES)]
    feeds = [_feed_of(example, graph, gallery.encoder) for example in examples]
    size, before = file.stat().st_size, list(_answers(file, graph, gallery, feeds))
    quantise(file, gallery.encoder.learner.encoder, feeds)
    changed, moves = [], []
    pairs = zip(before, _answers(file, graph, gallery, feeds), strict=True)
    for example, ((old_label, old), (new_label, new)) in zip(examples, pairs, strict=True):
        changed += [example.name] * (old_label != new_label)
        moves.append(abs(new - old).max())
    if len(changed) > MOST_CHANGED * len(examples):
        raise _refusal(
            f"{len(changed)} of {len(examples)} examples get another answer ({some_of(changed)}), "
            f"and the limit is {MOST_CHANGED:.0%}"
        )
    if not (moved := np.mean(moves)) <= MOST_MOVED:
        raise _refusal(f"the outputs move by {moved:.2f} on average, and the limit is {MOST_MOVED}")
    return {
        "examples": len(examples),
        "changed": len(changed),
        "max_difference": float(max(moves)),
        "size_ratio": file.stat().st_size / size,
    }


def _feed_of(example: Example, graph: Graph, encoder: Encoder) -> Feed:
    settings = image_settings(graph, encoder.model)
    images = prepare_image(source_of(example), settings, encoder.invert)[None]
    return as_pixels(images, settings, encoder.invert) if graph.takes_pixels else {"images": images}


def _answers(
    file: Path, graph: Graph, gallery: Gallery, feeds: list[Feed]
) -> Iterator[tuple[int | None, np.ndarray]]:
    """Each image's class, or None for "unknown"; and its probabilities and any familiarity."""
    outputs = onnx_format.run([file], feeds, file.parent)
    each = len(graph.signature.outputs)
    for start in range(0, len(outputs), each):
        first, *familiarity = outputs[start : start + each]
        if graph.name == "inspection":
            yield int(first[0] > graph.rules["threshold"]), first
            continue
        (shares,) = heads.probabilities(gallery, first) if graph.name == "encoder" else first
        is_unknown = Rule(**graph.rules).rejects(shares, *(score for (score,) in familiarity))
        yield None if is_unknown else int(shares.argmax()), np.concatenate([shares, *familiarity])


def _refusal(cause: str) -> FewShotError:
    return FewShotError(f"Nothing was written, since in int8 {cause}. Leave --int8 out.")
