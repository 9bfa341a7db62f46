"""What `few-shot train` does: one run, or one for each seed, on one process or several."""

import json
import os
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from few_shot.callbacks import Callback
from few_shot.checkpoints.sources import backbone_of
from few_shot.core.registry import BACKBONES, METHODS
from few_shot.core.runtime import Runtime
from few_shot.datasets.catalogue import DATASETS
from few_shot.errors import FewShotError
from few_shot.ops import set_threads
from few_shot.options import names_in
from few_shot.storage import write_atomically
from few_shot.train.flags import Outputs, TrainOptions
from few_shot.train.folder import RunFolder
from few_shot.train.plan import resumed_plan
from few_shot.train.ranks import Ranks
from few_shot.train.run import Context, PathLike, follow, train_in
from few_shot.utils import own_random_state


def train(
    *,
    out: PathLike | None = None,
    resume: bool = False,
    seeds: Sequence[int] | None = None,
    data: PathLike | None = None,
    callbacks: Iterable[Callback] = (),
    verbose: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Do what `few-shot train` does, and return the contents of `results.json` or `seeds.json`.

    `settings` are the command's flags, as in `train(method="maml", order=2, epochs=5)`.
    `callbacks` run after validation and before the checkpoint; the numbers they log are kept.
    """
    unstored = [*names_in(Runtime), *names_in(Outputs)]
    given = {name: value for name, value in settings.items() if name not in unstored}
    for name in "dataset", "init":
        if isinstance(given.get(name), os.PathLike):
            given[name] = os.fspath(given[name])
    if "method" in given:
        given["method"] = METHODS.name_of(given["method"])
    if "backbone" in given:
        backbone = backbone_of(given["backbone"])
        given |= backbone.own if BACKBONES.is_checkpoint(backbone.backbone) else {}
        given["backbone"] = backbone.backbone
    path = Path(out or TrainOptions.pick(given).default_folder)
    runtime, outputs = Runtime.pick(settings), Outputs.pick(settings)
    with runtime.applied(), own_random_state():
        ranks = Ranks()
        if ranks.size > 1 and not runtime.threads:
            set_threads(ranks.cores_each)
        context = Context(resume, data, list(callbacks), verbose, outputs, ranks)
        if not ranks.leads:
            return follow(context)

        def train_one(folder: Path, given: Mapping[str, Any]) -> dict[str, Any]:
            return train_in(RunFolder(folder), given, context)

        if seeds is None:
            return ranks.share(train_one(path, given))
        return ranks.share(train_seeds(train_one, list(seeds), path, given, resume))


Results = dict[str, Any]

_OF_ONE_RUN = ("accuracy", "ci95", "loss", "val_accuracy", "best_epoch", "epochs", "seconds")
_ALONE = ("inductive_accuracy", "inductive_ci95")


def train_seeds(
    train_one: Callable[[Path, Mapping[str, Any]], Results],
    seeds: Sequence[int],
    out: Path,
    given: Mapping[str, Any],
    resume: bool,
) -> Results:
    """Call `train_one(folder, settings)` for each seed, and write and return the summary."""
    for seed in seeds:
        TrainOptions(seed=seed)
    if "seed" in given:
        raise FewShotError("--seed and --seeds exclude each other. Leave one of them out.")
    if len(set(seeds)) < max(len(seeds), 2):
        raise FewShotError("--seeds needs two or more seeds, all different, as in --seeds 0 1 2.")
    if RunFolder(out).last.exists():
        raise FewShotError(f"{out} holds a single run. Choose another --out for --seeds.")
    settings = _shared_settings(out, given, resume)
    if TrainOptions.pick(settings).dataset not in DATASETS:
        settings = {"split_seed": seeds[0], **settings}  # Scores compare only on the same classes.
    runs = [train_one(out / f"seed-{seed}", {**settings, "seed": seed}) for seed in seeds]
    summary = _summarise(runs)
    write_atomically(out / "seeds.json", (json.dumps(summary, indent=2) + "\n").encode())
    return summary


def _shared_settings(out: Path, given: Mapping[str, Any], resume: bool) -> Mapping[str, Any]:
    """Seeds that have not begun take the settings of those that have, not the defaults."""
    folders = (RunFolder(path) for path in sorted(out.glob("seed-*")))
    plans = [state.plan for folder in folders if (state := folder.stored_state(resume))]
    if not plans:
        return given
    # Each run checks the data set itself, since a path can be written in many ways.
    dataset = {name: value for name, value in given.items() if name == "dataset"}
    others = {name: value for name, value in given.items() if name != "dataset"}
    longest = max(plans, key=lambda plan: plan.training.epochs)
    return resumed_plan(longest, others).values() | dataset


def _summarise(runs: Sequence[Results]) -> Results:
    summary = {key: value for key, value in runs[0].items() if key not in _OF_ONE_RUN + _ALONE}
    summary["settings"] = {key: x for key, x in summary["settings"].items() if key != "seed"}
    for prefix in "", "val_":
        accuracies = [run[f"{prefix}accuracy"] for run in runs]
        summary[f"{prefix}accuracy"] = statistics.fmean(accuracies)
        summary[f"{prefix}deviation"] = statistics.stdev(accuracies)
    summary["runs"] = [
        {"seed": run["settings"]["seed"], **{key: run[key] for key in _OF_ONE_RUN}} for run in runs
    ]
    return summary
