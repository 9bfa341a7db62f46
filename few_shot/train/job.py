"""What `few-shot train` does: one run, or one for each seed, on one process or several."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from few_shot.callbacks import Callback
from few_shot.core.runtime import Runtime
from few_shot.errors import FewShotError
from few_shot.ops import set_threads
from few_shot.train.folder import RunFolder
from few_shot.train.options import Outputs, TrainOptions
from few_shot.train.plan import unknown_settings
from few_shot.train.ranks import Ranks
from few_shot.train.run import Context, PathLike, follow, train_in
from few_shot.train.seeds import train_seeds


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
    unstored = [*Runtime.names(), *Outputs.names()]
    given = {name: value for name, value in settings.items() if name not in unstored}
    for name in "dataset", "init":
        if isinstance(given.get(name), os.PathLike):
            given[name] = os.fspath(given[name])
    if unknown := unknown_settings(given):
        raise FewShotError(f"There is no setting {unknown[0]}. See `few-shot train --help`.")
    path = Path(out or TrainOptions.pick(given).default_folder)
    runtime, outputs = Runtime.pick(settings), Outputs.pick(settings)
    with runtime.applied():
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
