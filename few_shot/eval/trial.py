"""Scoring a model on unseen classes, under a stated protocol."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import asdict, replace
from functools import partial
from statistics import mode
from typing import Any

import numpy as np

from few_shot.callbacks.base import Logs
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.loading import as_model
from few_shot.checkpoints.model import Model
from few_shot.core.drawing import EpisodeDrawer
from few_shot.core.features import Features
from few_shot.core.runtime import Runtime
from few_shot.core.scoring import Scores, score_episodes
from few_shot.datasets import omniglot_runs
from few_shot.datasets.catalogue import load_splits
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.episode_fit import fit_episodes
from few_shot.errors import FewShotError
from few_shot.eval.outputs import episodes_file, report_file, training_history, write_episodes
from few_shot.eval.protocol import EvalOptions, head_defaults, head_ways
from few_shot.eval.tasks import all_class_tasks, both_parts, score_tasks, varying_tasks
from few_shot.images.likeness import complaint
from few_shot.metrics import half_width_95
from few_shot.options import flag_name, names_in
from few_shot.settings import data_path

log = logging.getLogger(__name__)


def evaluate_model(
    model: str | os.PathLike[str] | Model,
    *,
    data: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    per_episode: str | os.PathLike[str] | None = None,
    verbose: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """What `few-shot eval --json` prints, for a model file, run folder, published name or `Model`.

    `settings` are the command's flags, as in `k_test=20`. To change the method's options or the
    dtype, pass what `load_model` returns. `report` names an HTML file to write, and
    `per_episode` a CSV file.
    """
    return evaluate_loaded(
        lambda: as_model(model),
        model,
        settings,
        data,
        report,
        verbose,
        per_episode,
    )


def evaluate_loaded(
    load: Callable[[], Model],
    source: object,
    settings: dict[str, Any],
    data: str | os.PathLike[str] | None,
    report: str | os.PathLike[str] | None,
    verbose: bool,
    per_episode: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """As `evaluate_model`. `load` opens `source`, once the device is set."""
    check_settings(settings)
    with Runtime.pick(settings).applied():
        if report and settings.get("protocol", "episodes") != "episodes":
            raise FewShotError("--report is for episodes of one shape. Leave it or --protocol out.")
        trial = new_trial(load(), settings, data)
        with (
            nullcontext() if report is None else report_file(report) as page,
            episodes_file(per_episode) as table,
        ):
            scores = trial.run(verbose)
            if page:
                page.write_bytes(trial.page(scores, *training_history(trial.model.card, source)))
            if table:
                name = "model 1" if isinstance(source, Model) else str(source)
                write_episodes(table, [(name, scores)])
        return trial.summary(scores)


def check_settings(settings: dict[str, Any]) -> None:
    known = [*names_in(EvalOptions), *names_in(Runtime)]
    if unknown := sorted(set(settings) - set(known)):
        raise FewShotError(f"There is no setting {unknown[0]}. Use: {', '.join(known)}.")


def new_trial(
    model: Model, settings: dict[str, Any], data: str | os.PathLike[str] | None
) -> "Trial":
    if omniglot_runs.names_runs(settings.get("dataset")):
        return _fixed_runs(model, settings, data)
    if settings.get("protocol", "episodes") != "episodes":
        return UnevenTrial(model, settings, data)
    return Trial(model, *_classes_and_protocol(model.card, settings, data))


class Trial:
    """The episodes that `model` is to be scored on. Making one does all the checks."""

    def __init__(
        self,
        model: Model,
        classes: ClassSet,
        options: EvalOptions,
        episodes: np.ndarray | None = None,
    ) -> None:
        """`episodes` [E, k*(n+q)] are indices of images. Without them, they are drawn."""
        _require_unseen(model.card, classes, options)
        if options.within_alphabet and not all(classes.groups):
            raise FewShotError(
                f"The classes of {options.dataset} belong to no alphabets. "
                "Leave --within-alphabet out."
            )
        model.learner.require_ways(options.k_test)
        drawer = EpisodeDrawer(
            classes.counts,
            options.shape,
            groups=classes.groups if options.within_alphabet else None,
            aligned=options.within_alphabet,
            names=classes.names,
            flag_suffix="-test",
        )
        self.model, self.classes, self.options = model, classes, options
        rng, self.ways = np.random.default_rng(options.seed), None
        if options.dirichlet:
            episodes, self.ways = drawer.draw_unequal(rng, options.episodes, options.dirichlet)
        self.episodes = drawer.draw(rng, options.episodes) if episodes is None else episodes

    def with_model(self, model: Model) -> "Trial":
        """The same episodes, for another head on the same backbone."""
        model.learner.require_ways(self.options.k_test)
        trial = copy(self)
        trial.model = model
        return trial

    def run(self, progress: bool = False, features: Features | None = None) -> Scores:
        """Score the model's present weights."""
        features = features or Features(self.model.learner, self.classes)
        score = partial(
            score_episodes, features, self.episodes, self.options.shape, progress, ways=self.ways
        )
        alone = score(alone=True) if self.model.learner.sees_other_queries else None
        return replace(score(), alone=alone)

    def page(self, scores: Scores, history: Sequence[Logs], epoch: int | None) -> bytes:
        """The HTML report. The model's weights are those of `epoch` in `history`."""
        from few_shot.report.page import render_page  # Matplotlib and scikit-learn take a while.

        score = self.summary(scores)
        return render_page(self.model, self.classes, self.episodes, scores, score, history, epoch)

    def summary(self, scores: Scores) -> dict[str, Any]:
        """The means, with the whole protocol."""
        learner, options, alone = self.model.learner, self.options, scores.alone or scores
        return {
            "accuracy": float(scores.accuracies.mean()),
            "ci95": half_width_95(scores.accuracies),
            "loss": float(scores.losses.mean()),
            "method": self.model.method.name,
            "dataset": options.dataset,
            "split": options.split,
            "part": options.part,
            "ways": options.k_test,
            "shots": options.n_test,
            "queries": options.q_test,
            "episodes": options.episodes,
            "seed": options.seed,
            "within_alphabet": options.within_alphabet,
            "dirichlet": options.dirichlet,
            "protocol": options.protocol,
            "transductive": learner.sees_other_queries,
            "inductive_accuracy": float(alone.accuracies.mean()),
            "inductive_ci95": half_width_95(alone.accuracies),
        }


class UnevenTrial(Trial):
    """Its options give the most ways and queries that a task has."""

    def __init__(self, model: Model, settings: dict[str, Any], data: Any) -> None:
        is_varying = settings["protocol"] == "varying"
        fixed = (
            "k_test",
            "q_test",
            "within_alphabet",
            "dirichlet",
            "n_test" if is_varying else "part",
        )
        if spare := [name for name in fixed if name in settings]:
            flags = flag_name(spare[0]) + " and --shots" * (spare[0] == "n_test")
            raise FewShotError(f"--protocol {settings['protocol']} sets {flags}. Leave that out.")
        if is_varying:
            classes, options = _classes_and_protocol(
                model.card, {"episodes": 600, "q_test": 1} | settings, data
            )
            self.tasks = [
                *varying_tasks(classes, options.episodes, np.random.default_rng(options.seed))
            ]
        else:
            path = {"dataset": os.fspath(settings.get("dataset", model.card.dataset or ""))}
            options = EvalOptions.pick({"episodes": 3} | settings | path)
            classes, offered = both_parts(
                options.dataset, model.card.images, options.encoding or None
            )
            random = np.random.default_rng(options.seed)
            self.tasks = [
                *all_class_tasks(classes, offered, options.n_test, options.episodes, random)
            ]
        _require_unseen(model.card, classes, options)
        ways, queries = (max(len(task[part]) for task in self.tasks) for part in (0, 2))
        model.learner.require_ways(ways)
        self.model, self.classes = model, classes
        self.options = replace(options, k_test=ways, q_test=queries)

    def run(self, progress: bool = False, features: Features | None = None) -> Scores:
        features = features or Features(self.model.learner, self.classes)
        score = partial(score_tasks, features, self.tasks, progress)
        alone = score(alone=True) if self.model.learner.sees_other_queries else None
        return replace(score(alone=False), alone=alone)

    def summary(self, scores: Scores) -> dict[str, Any]:
        unfixed = ("ways", "shots", "queries") if self.options.protocol == "varying" else ()
        return super().summary(scores) | dict.fromkeys(unfixed)


def _fixed_runs(
    model: Model, settings: dict[str, Any], data: str | os.PathLike[str] | None
) -> Trial:
    ways, runs = omniglot_runs.WAYS, omniglot_runs.RUNS
    options = EvalOptions(omniglot_runs.NAME, k_test=ways, q_test=1, episodes=runs)
    options = replace(options, within_alphabet=True)
    for name, value in asdict(options).items():
        if name != "dataset" and settings.get(name, value) != value:
            raise FewShotError(f"Lake's runs are fixed. Leave {flag_name(name)} out.")
    if seen := omniglot_runs.seen_in_runs(model.card.trained_on):
        raise FewShotError(
            f"The model was trained on alphabets of Lake's runs, as in {seen[0]}, so a score "
            "would be too high. Use a model of Omniglot's standard split."
        )
    source = os.fspath(settings["dataset"])
    classes, episodes = omniglot_runs.read_runs(source, model.card.images, data_path(data))
    return Trial(model, classes, options, episodes)


def _warn_if_unlike(classes: ClassSet) -> None:
    """Judged by a sample, so that one odd image among thousands passes."""
    sample = classes.images(np.linspace(0, len(classes.pixels) - 1, 40).astype(int))
    warnings = [text for image in sample if (text := complaint(image, classes.settings))]
    if len(warnings) > len(sample) / 4:
        log.warning(mode(warnings), "A typical image of this data set")


def _classes_and_protocol(
    card: Card, settings: dict[str, Any], data: str | os.PathLike[str] | None
) -> tuple[ClassSet, EvalOptions]:
    if isinstance(settings.get("dataset"), os.PathLike):
        settings = settings | {"dataset": os.fspath(settings["dataset"])}
    options = EvalOptions.pick(_defaults(card, settings) | settings)
    splits = load_splits(
        options.dataset,
        options.split,
        card.images,
        data,
        stored=card.class_split,
        min_images=options.n_test + 1,
        for_scoring=True,
        encoding=options.encoding or None,
    )
    options = replace(options, dataset=splits.dataset, split=splits.split)
    classes = splits.part(options.part, rotate=not options.within_alphabet)
    _warn_if_unlike(classes)
    if options.within_alphabet:
        return classes, options
    classes, lowered = fit_episodes(classes, "test", asdict(options), fixed=settings)
    return classes, EvalOptions.pick(asdict(options) | lowered)


def _defaults(card: Card, settings: dict[str, Any]) -> dict[str, Any]:
    if card.backbone.part.published and not card.dataset and "dataset" not in settings:
        raise FewShotError(
            f"{card.backbone.backbone} has no data set of its own to be scored on. Give a "
            "labelled folder, zip or table as --dataset, or as --support."
        )
    defaults = head_defaults(head_ways(card.method, card.options))
    if settings.get("within_alphabet"):
        defaults |= {"k_test": 20, "q_test": 1}
    if card.dataset and settings.get("dataset", card.dataset) == card.dataset:
        defaults |= {"dataset": card.dataset, "split": card.split or "standard"}
        defaults |= {"encoding": card.encoding or ""}
    return defaults


def _require_unseen(card: Card, classes: ClassSet, options: EvalOptions) -> None:
    if seen := sorted(set(card.trained_on).intersection(classes.origins)):
        raise FewShotError(
            f"The model was trained on {len(seen)} of the {options.part} classes of the "
            f"{options.split} split, such as {seen[0]}, so a score would be too high. "
            f"Score it on its own split: --dataset {card.dataset} --split {card.split}."
        )
