"""Several models and heads on the same episodes, so that their differences are paired."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from few_shot.checkpoints.loading import ModelSource, as_model, find_model, load_model
from few_shot.checkpoints.model import Model
from few_shot.core.features import Features
from few_shot.core.registry import METHODS
from few_shot.core.runtime import Runtime
from few_shot.core.scoring import Scores
from few_shot.errors import FewShotError
from few_shot.eval.outputs import episodes_file, write_episodes
from few_shot.eval.trial import Trial, check_settings, new_trial
from few_shot.metrics import half_width_95
from few_shot.options import Unparsed


class Head(NamedTuple):
    name: str
    method: str
    options: dict[str, Any]

    @classmethod
    def parse(cls, text: str | type) -> "Head":
        """From `tim`, `tim:alpha=5,tuning-steps=100`, or a registered class."""
        text = text if isinstance(text, str) else METHODS.name_of(text)
        method, _, rest = text.partition(":")
        pairs = [each.partition("=") for each in rest.split(",") if each]
        options = {name.replace("-", "_"): Unparsed(value or "True") for name, _, value in pairs}
        METHODS.options_for(method, options)
        return cls(text, method, options)


def compare_models(
    models: Sequence[ModelSource],
    heads: Sequence[str | type] = (),
    *,
    data: str | os.PathLike[str] | None = None,
    per_episode: str | os.PathLike[str] | None = None,
    verbose: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """A row for each model, and for each of `heads` on its backbone, all on the same episodes.

    A row is what `evaluate_model` returns, with a `name`, and with the `difference` in accuracy
    from the first row and its `difference_ci95`. A head is `"tim"`, or `"tim:alpha=5"`.
    """
    if isinstance(models, str | os.PathLike | Model) or isinstance(heads, str) or not models:
        raise FewShotError('Give the models and the heads as lists: (["a", "b"], ["tim"]).')

    def load(source: Any, head: Head | None) -> Model:
        if head and isinstance(source, Model):
            raise FewShotError("`heads` needs the models' names or files, and not loaded models.")
        if head:
            return load_model(source, head.method, **head.options)
        return as_model(source)

    return compare_loaded(load, models, heads, settings, data, per_episode, verbose)


def compare_loaded(
    load: Callable[[Any, Head | None], Model],
    sources: Sequence[ModelSource],
    heads: Sequence[str | type],
    settings: dict[str, Any],
    data: str | os.PathLike[str] | None,
    per_episode: str | os.PathLike[str] | None,
    verbose: bool,
) -> list[dict[str, Any]]:
    """As `compare_models`. `load` opens a source, with another head or with its own."""
    check_settings(settings)
    parsed = [Head.parse(text) for text in heads]
    for source in sources:  # A slip in the last name should not wait for the first's score.
        if not isinstance(source, Model):
            find_model(source)
    with Runtime.pick(settings).applied(), episodes_file(per_episode) as partial:
        scored = list(_scored(load, sources, parsed, settings, data, verbose))
        if partial:
            write_episodes(partial, [(row["name"], scores) for row, scores in scored])
    rows = []
    for row, scores in scored:
        gains = scores.accuracies - scored[0][1].accuracies
        paired = {"difference": float(gains.mean()), "difference_ci95": half_width_95(gains)}
        rows.append(row | paired)
    return rows


def _scored(
    load: Callable[[Any, Head | None], Model],
    sources: Sequence[ModelSource],
    heads: Sequence[Head],
    settings: dict[str, Any],
    data: str | os.PathLike[str] | None,
    verbose: bool,
) -> Iterator[tuple[dict[str, Any], Scores]]:
    first: Trial | None = None
    for number, source in enumerate(sources, 1):
        title = f"model {number}" if isinstance(source, Model) else os.fspath(source)
        fixed = asdict(first.options) if first else {}
        trial = new_trial(load(source, None), fixed | settings, data)
        first = first or trial
        _require_same_images(first, trial, title)
        known: list[Features] = []
        for head in None, *heads:
            if head:
                trial = trial.with_model(load(source, head))
            lent = (each.lent_to(trial.model.learner) for each in known)
            if not (features := next(filter(None, lent), None)):
                known.append(features := Features(trial.model.learner, trial.classes))
            scores = trial.run(verbose, features)
            name = f"{title} + {head.name}" if head else title
            yield {"name": name} | trial.summary(scores), scores


def _require_same_images(first: Trial, other: Trial, name: str) -> None:
    ours, theirs = first.classes, other.classes
    if ours.names != theirs.names or not np.array_equal(ours.counts, theirs.counts):
        raise FewShotError(
            f"{name} has other {first.options.part} classes than the first model, so they cannot "
            "meet on the same episodes. Train them with one --split-seed, or give a --dataset "
            "that neither has seen."
        )
