"""Several models and heads on the same episodes, so that their differences are paired."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from itertools import chain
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
from few_shot.eval.protocol import column_words
from few_shot.eval.seeds import interval_between, interval_of, seed_runs
from few_shot.eval.trial import Trial, check_settings, new_trial
from few_shot.options import Unparsed, flag_name

ALL_CLASS_SHOTS = 1, 2, 4, 8, 16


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
    datasets: Sequence[str | os.PathLike[str]] = (),
    shots: Sequence[int] = (),
    data: str | os.PathLike[str] | None = None,
    per_episode: str | os.PathLike[str] | None = None,
    verbose: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """A row for each model, and for each of `heads` on its backbone, all on the same episodes.

    A row is what `evaluate_model` returns, with a `name`, and with the `difference` in accuracy
    from the first row and its `difference_ci95`. A head is `"tim"`, or `"tim:alpha=5"`. There
    are such rows for each of `datasets` and of `shots`.

    A folder of `train --seeds` is one model, with its number of `seeds`, the `seed_accuracies` and
    their `deviation`. Its intervals cover the seeds as well as the episodes.
    """
    if isinstance(models, str | os.PathLike | Model) or isinstance(heads, str) or not models:
        raise FewShotError('Give the models and the heads as lists: (["a", "b"], ["tim"]).')

    def load(source: Any, head: Head | None) -> Model:
        if head and isinstance(source, Model):
            raise FewShotError("`heads` needs the models' names or files, and not loaded models.")
        if head:
            return load_model(source, head.method, **head.options)
        return as_model(source)

    columns = columns_of(settings, datasets, shots)
    return compare_loaded(load, models, heads, columns, data, per_episode, verbose)


def columns_of(
    settings: dict[str, Any], datasets: Sequence[Any], shots: Sequence[int]
) -> list[dict[str, Any]]:
    """The settings for each data set and number of shots."""
    check_settings(settings)
    for one, many, values in ("dataset", "datasets", datasets), ("n_test", "shots", shots):
        if values and one in settings:
            raise FewShotError(f"Give {flag_name(one)} or --{many}, and not both.")
    if settings.get("protocol") == "all-classes" and not shots and "n_test" not in settings:
        shots = ALL_CLASS_SHOTS
    places = [{"dataset": each} for each in dict.fromkeys(datasets)] or [{}]
    counts = [{"n_test": each} for each in dict.fromkeys(shots)] or [{}]
    return [settings | place | count for place in places for count in counts]


def compare_loaded(
    load: Callable[[Any, Head | None], Model],
    sources: Sequence[ModelSource],
    heads: Sequence[str | type],
    columns: list[dict[str, Any]],
    data: str | os.PathLike[str] | None,
    per_episode: str | os.PathLike[str] | None,
    verbose: bool,
) -> list[dict[str, Any]]:
    """As `compare_models`. `load` opens a source, with another head or with its own."""
    parsed = [None, *map(Head.parse, heads)]
    runs: list[Sequence[ModelSource]] = [seed_runs(x) or [x] for x in sources]
    for run in chain.from_iterable(runs):  # A slip in the last name should not wait for the first.
        if not isinstance(run, Model):
            find_model(run)
    cells: dict[tuple[int, int, int], list[tuple[dict[str, Any], Scores]]] = defaultdict(list)
    firsts: dict[int, Trial] = {}
    with Runtime.pick(columns[0]).applied(), episodes_file(per_episode) as partial:
        listed = []
        for number, source in enumerate(sources):
            title = f"model {number + 1}" if isinstance(source, Model) else os.fspath(source)
            for run in runs[number]:
                models = [load(run, head) for head in parsed]
                for column, place, summary, scores in _scored(
                    models, columns, firsts, data, verbose, title
                ):
                    end = f" + {head.name}" if (head := parsed[place]) else ""
                    cells[column, number, place].append(({"name": title + end} | summary, scores))
                    name = (title if run is source else str(run)) + end
                    listed.append((name, summary, scores))
        if partial:
            datasets = {summary["dataset"] for _, summary, _ in listed}
            titled = [
                (name + f", {column_words(summary, datasets)}" * (len(columns) > 1), scores)
                for name, summary, scores in listed
            ]
            write_episodes(partial, titled)
    return [_row(cell, cells[key[0], 0, 0], key[1] == 0) for key, cell in sorted(cells.items())]


def _scored(
    models: Sequence[Model],
    columns: list[dict[str, Any]],
    firsts: dict[int, Trial],
    data: str | os.PathLike[str] | None,
    verbose: bool,
    title: str,
) -> Iterator[tuple[int, int, dict[str, Any], Scores]]:
    """One backbone under each head, by column and by head. An image is embedded once."""
    trials = []
    for column, settings in enumerate(columns):  # All the checks come before the wait.
        fixed = asdict(firsts[column].options) if column in firsts else {}
        if settings.get("protocol", "episodes") != "episodes":
            fixed = {name: fixed[name] for name in ("dataset", "split") if name in fixed}
        trials.append(new_trial(models[0], fixed | settings, data))
        _require_same_images(firsts.setdefault(column, trials[-1]), trials[-1], title)
    known: list[Features] = []
    for column, trial in enumerate(trials):
        is_same = column and trial.options.dataset == trials[column - 1].options.dataset
        known = [x for x in known if is_same and x.classes.names == trial.classes.names]
        for place, model in enumerate(models):
            lent = [(each.lent_to(model.learner), each) for each in known]
            features = next((x for x, _ in lent if x), None) or Features(
                model.learner, trial.classes
            )
            known = [features, *(each for x, each in lent if not x)]
            scores = (own := trial.with_model(model)).run(verbose, features)
            yield column, place, own.summary(scores), scores


def _row(
    cell: list[tuple[dict, Scores]], first: list[tuple[dict, Scores]], is_paired: bool
) -> dict[str, Any]:
    """`is_paired` if both come from the same trained backbones."""
    ours, theirs = (np.stack([scores.accuracies for _, scores in x]) for x in (cell, first))
    row = cell[0][0] | {"seeds": len(cell), "deviation": None}
    if len(cell) > 1:
        alone = np.stack([(scores.alone or scores).accuracies for _, scores in cell])
        row |= {
            "accuracy": ours.mean(),
            "ci95": interval_of(ours),
            "deviation": ours.mean(1).std(ddof=1),
            "seed_accuracies": ours.mean(1).tolist(),
        }
        row |= {"inductive_accuracy": alone.mean(), "inductive_ci95": interval_of(alone)}
        row |= {"loss": np.mean([summary["loss"] for summary, _ in cell])}
    interval = interval_of(ours - theirs) if is_paired else interval_between(ours, theirs)
    row |= {"difference": ours.mean() - theirs.mean(), "difference_ci95": interval}
    return {name: x.item() if isinstance(x, np.generic) else x for name, x in row.items()}


def _require_same_images(first: Trial, other: Trial, name: str) -> None:
    ours, theirs = first.classes, other.classes
    if ours.names != theirs.names or not np.array_equal(ours.counts, theirs.counts):
        raise FewShotError(
            f"{name} has other {first.options.part} classes than the first model, so they cannot "
            "meet on the same episodes. Train them with one --split-seed, or give a --dataset "
            "that neither has seen."
        )
