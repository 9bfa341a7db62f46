"""All that a run needs to go on after an epoch, and its form in `last.safetensors`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from few_shot.callbacks.base import Logs
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.model import Model, read_model_file, save_model
from few_shot.core.learner import Learner
from few_shot.errors import FewShotError
from few_shot.train.plan import Plan, unknown_settings

Arrays = dict[str, np.ndarray]

_LOGGED = ("epoch", "val_loss", "val_accuracy")


@dataclass
class RunState:
    """The schedule and the random generators need no entry: both follow from the history."""

    card: Card
    plan: Plan
    fingerprints: dict[str, str]  # of the train, val and test classes
    history: list[Logs] = field(default_factory=list)
    seconds: float = 0.0
    weights: Arrays = field(default_factory=dict)
    best_weights: Arrays = field(default_factory=dict)
    optimiser: Arrays = field(default_factory=dict)

    @property
    def best(self) -> Logs:
        """The logs of the epoch with the highest validation accuracy; on a tie, the lower loss."""
        return max(self.history, key=lambda logs: (logs["val_accuracy"], -logs["val_loss"]))


def save_state(state: RunState, learner: Learner, path: Path) -> None:
    """Write `learner`, which holds the latest weights, with the rest of `state` riding along."""
    run = {
        "settings": state.plan.values(),
        "data": state.fingerprints,
        "history": state.history,
        "seconds": state.seconds,
    }
    groups = {"best": state.best_weights, "optimiser": state.optimiser}
    extras = {f"{group}/{name}": x for group in groups for name, x in groups[group].items()}
    save_model(Model(learner, replace(state.card, notes={"run": run})), path, extras)


def read_state(path: Path) -> RunState:
    card, weights, extras = read_model_file(path)
    best, optimiser = (_under(prefix, extras) for prefix in ("best/", "optimiser/"))
    run: Any = card.notes.get("run")
    if not (_is_whole(run) and best.keys() == weights.keys() and _has_all_slots(optimiser)):
        raise FewShotError(
            f"{path} is a model, but lacks the state of a run, so training cannot go on from it. "
            "Start a new run with another --out."
        )
    if unknown := unknown_settings(run["settings"]):
        raise FewShotError(
            f"{path} has the setting {unknown[0]}, which this release does not know. "
            "Upgrade few-shot-paddle to resume it."
        )
    plan, card = Plan.of(run["settings"]), replace(card, notes={})
    return RunState(
        card, plan, run["data"], run["history"], run["seconds"], weights, best, optimiser
    )


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}


def _is_whole(run: Any) -> bool:
    kinds = {"settings": dict, "data": dict, "history": list, "seconds": float}
    return (
        isinstance(run, dict)
        and all(isinstance(run.get(name), kind) for name, kind in kinds.items())
        and bool(run["history"])
        and all(
            isinstance(logs, dict) and isinstance(logs.get(name), int | float)
            for logs in run["history"]
            for name in _LOGGED
        )
    )


def _has_all_slots(optimiser: Arrays) -> bool:
    """Whether every parameter has the same kinds of moment."""
    keys = [key.rpartition("/") for key in optimiser]
    return 0 < len(keys) == len({key[0] for key in keys}) * len({key[2] for key in keys})
