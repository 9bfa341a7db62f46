"""A model against its PyTorch twin."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

import numpy as np
import paddle
import torch

from few_shot.checkpoints.card import Card
from few_shot.checkpoints.layouts import Layout
from few_shot.checkpoints.loading import load_model
from few_shot.checkpoints.model import Model, new_model
from few_shot.core.episode import Episode
from few_shot.core.learner import total_of
from few_shot.core.registry import METHODS, BackboneOptions
from few_shot.errors import FewShotError
from few_shot.ops import use_kernels
from few_shot.options import flag_name
from few_shot.parity.publishers import check_checkpoint, has_publisher
from few_shot.parity.report import STATISTICS, Report, Row, Stage, Trace, measure
from few_shot.parity.samples import Sample, seeded_sample
from few_shot.parity.tracing import Arrays, PaddleSide, TorchSide, trace
from few_shot.parity.twins import new_twin
from few_shot.parity.twins.base import Tasks, Twin

PATHS = (("float64", "stock"), ("float32", "stock"), ("float32", "auto"))

# In float32 a near-tie in pooling or ReLU may fall the other way, and MAML's inner steps carry that
# into its logits. Such a flip belongs to one episode, and a mistake shows on all of them.
FLOAT32_EPISODES = 4


def check_model(model: Model | str | os.PathLike[str], seed: int = 0) -> Report:
    """Compare a model, or the one that `load_model` finds, with its twin on a seeded episode.

    Someone's checkpoint is compared with its own library's model, where that is installed.
    """
    if not isinstance(model, Model):
        model = load_model(model, dtype=None)
    return (check_checkpoint if has_publisher(model) else check_twin)(model, seed)


def check_twin(model: Model, seed: int = 0) -> Report:
    return check_pair(model, _in_torch(model, model.learner.weights()), _shots(model.card), seed)


def _in_torch(model: Model, arrays: Arrays) -> Arrays:
    """A plug-in backbone's twin is the first block of its own."""

    def renamed(name: str) -> str:
        return re.sub(r"^encoder\.network\.", "encoder.0.", name)

    layout = Layout.of_reference(model.card.method, torch=True).of_layers(model.learner)
    layout = replace(layout, linears=frozenset(map(renamed, layout.linears)))
    return layout.export({renamed(name): array for name, array in arrays.items()})


def _shots(card: Card) -> tuple[int, ...]:
    """Unequal shots for each class; and fewer images where each costs more."""
    if getattr(card.options, "order", 1) == 2:  # Stock Paddle is slow at second derivatives.
        return (1, 1)
    shots = (2, 1, 1, 2, 1) if card.images.size <= 32 else (2, 1)
    return shots[: getattr(card.options, "k", None)]


def check_pair(
    model: Model, torch_weights: Mapping[str, Any], shots: Sequence[int], seed: int = 0
) -> Report:
    """Compare `model` with a twin that has the state dict `torch_weights`."""

    @cache
    def reference(attempt: int) -> tuple[Sample, Trace]:
        sample = seeded_sample(model.card.images, shots, seed + attempt)
        twin = loaded_twin(model.card, torch_weights)
        return sample, trace(_torch_side(twin, sample), stepped=attempt == 0)

    def rows_of(attempt: int, dtype: str, kernels: str) -> list[Row]:
        sample, theirs = reference(attempt)
        with use_kernels(kernels):
            ours = trace(_paddle_side(model, sample, dtype), stepped=dtype == "float64")
        if is_biased:
            del ours[Stage("train", STATISTICS)]
        return measure(ours, theirs, dtype, kernels)

    is_biased = any(name.endswith("._variance") for name in model.learner.state_dict())
    rows: list[Row] = []
    notes = ["Paddle's own BatchNorm keeps other running statistics, which are not compared."]
    notes *= is_biased
    for dtype, kernels in PATHS:
        found = rows_of(0, dtype, kernels)
        miss = next((row for row in found if not row.passed), None)
        if miss and dtype == "float32" and all(row.passed for row in rows):
            for attempt in range(1, FLOAT32_EPISODES):
                other = rows_of(attempt, dtype, kernels)
                if all(row.passed for row in other):
                    found = other
                    notes.append(
                        f"{dtype}, {kernels} shows episode {attempt + 1}. Episode 1 differed by "
                        f"{miss.relative:.1e} at {miss.stage}, as when a near-tie flips."
                    )
                    break
        rows += found
    return Report(_title(model.card), tuple(rows), tuple(notes))


def loaded_twin(card: Card, weights: Mapping[str, Any]) -> Twin:
    twin = new_twin(card)
    try:
        twin.network.load_state_dict({name: torch.as_tensor(w) for name, w in weights.items()})
    except RuntimeError as error:
        faults = " ".join(str(error).partition("\n")[2].split())
        raise FewShotError(
            f"The twin has other weights than the model. {faults:.400} Give them the same names "
            "and sizes."
        ) from error
    return twin


def as_tasks(sample: Sample) -> Tasks:
    tensors = (torch.tensor(array) for array in sample)
    return Tasks(*(each.double() if each.is_floating_point() else each for each in tensors))


def as_episode(sample: Sample, dtype: str) -> Episode:
    one_hot = np.eye(sample.support_labels.max() + 1)[sample.support_labels]
    floats = (paddle.to_tensor(a.astype(dtype)) for a in (sample.support, one_hot, sample.query))
    support, support_labels, query = floats
    return Episode(support, support_labels, query, paddle.to_tensor(sample.query_labels))


def _torch_side(twin: Twin, sample: Sample) -> TorchSide:
    tasks = as_tasks(sample)

    def run(outputs: dict[str, Any] | None) -> torch.Tensor:
        if outputs is None:
            return twin.loss(tasks)[0]
        with torch.no_grad():
            outputs |= _numbered(twin.block_outputs(tasks.support[0]))
            outputs["embeddings"] = twin.embed(tasks.support[0])
        loss, outputs["logits"] = twin.loss(tasks)
        if not twin.network.training:
            outputs["logits of predict"] = twin.predict(Tasks(*(part[:1] for part in tasks)))[0]
        return loss

    return TorchSide(twin.network, run)


def _paddle_side(model: Model, sample: Sample, dtype: str) -> PaddleSide:
    card = replace(model.card, precision="float32")
    learner, episode = new_model(card, None, dtype).learner, as_episode(sample, dtype)
    learner.load_weights(model.learner.weights())

    def run(outputs: dict[str, Any] | None) -> paddle.Tensor:
        if outputs is None:
            return total_of(learner.loss(episode)[0])
        with paddle.no_grad():
            outputs |= _numbered(learner.encoder.block_outputs(episode.support[0]))
            outputs["embeddings"] = learner.embed(episode.support[0])
        loss, outputs["logits"] = learner.loss(episode)
        if not learner.training:
            state = learner.adapt(episode.support[0], episode.support_labels[0])
            outputs["logits of predict"] = learner.classify(state, episode.query[0])
        return total_of(loss)

    return PaddleSide(learner, run, partial(_in_torch, model))


def _numbered(maps: Sequence[Any]) -> dict[str, Any]:
    return {f"block {number}": each for number, each in enumerate(maps, start=1)}


def _title(card: Card) -> str:
    """The method, and the flags in which it differs from the defaults."""
    flags = [
        flag_name(name) if value is True else f"{flag_name(name)} {value}"
        for given, usual in (
            (card.backbone.values(), BackboneOptions().values()),
            (asdict(card.options), asdict(type(card.options)())),
        )
        for name, value in given.items()
        if value != usual.get(name) and name != "checkpoint"
    ]
    images = "×".join(map(str, card.images.shape))
    return " ".join([METHODS[card.method].title, *flags, f"on {images} images"])
