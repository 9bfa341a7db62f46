"""The files of a run.

`last.safetensors` alone says how far a run has come, and it is replaced in one atomic step. The
other files follow from it, so whatever a kill leaves of them, a resumed run writes them again.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from few_shot.callbacks.base import Logs
from few_shot.callbacks.logs import write_csv
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.model import ModelFile, read_model_file, write_model_file
from few_shot.errors import FewShotError
from few_shot.storage import write_atomically, write_tensors
from few_shot.train.plan import Plan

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


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.last, self.best = self.path / "last.safetensors", self.path / "best.safetensors"
        self.log, self.results = self.path / "log.csv", self.path / "results.json"
        self.report, self.visualdl = self.path / "report.html", self.path / "visualdl"
        self._files = self.last, self.best, self.log, self.results, self.report

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder and keep other runs out. The system frees a killed process's lock."""
        with ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(self.path / ".lock", timeout=0))
                for leftover in self.path.glob(".*.partial"):  # Of a run that was killed.
                    leftover.unlink()
                # The lock file may be older than a change of permissions, so it proves nothing.
                tempfile.TemporaryFile(dir=self.path).close()
            except filelock.Timeout as error:
                raise FewShotError(
                    f"Another run is training in {self.path}. "
                    "Wait for it or stop it, or choose another --out."
                ) from error
            except OSError as error:
                raise FewShotError(
                    f"Cannot write in {self.path}: {error.strerror or error}. "
                    "Give --out a writable folder on a disk with free space."
                ) from error
            yield

    def stored_state(self, resume: bool) -> RunState | None:
        """The run to go on with, or None if there is nothing here that a new run would destroy."""
        found = [file.name for file in self._files if file.exists()]
        if not found:
            return None
        if not self.last.exists():
            raise FewShotError(
                f"{self.path} holds {', '.join(found)}, but no {self.last.name} to resume from. "
                "Choose another --out, or move those files away."
            )
        if not resume:
            raise FewShotError(
                f"{self.path} already holds a run. Add --resume to go on with it, "
                "or choose another --out."
            )
        return read_state(self.last)

    def write_best(self, state: RunState) -> None:
        notes = {name: state.best[name] for name in ("epoch", "val_accuracy")}
        write_tensors(self.best, state.best_weights, replace(state.card, notes=notes).to_json())

    def write_log(self, state: RunState) -> None:
        write_csv(self.log, state.history)

    def discard_results(self) -> None:
        """Remove what describes the run as it was before it was extended."""
        self.report.unlink(missing_ok=True)
        self.results.unlink(missing_ok=True)

    def write_results(self, results: dict[str, Any]) -> None:
        self.report.unlink(missing_ok=True)  # A report never stands beside newer results.
        write_atomically(self.results, (json.dumps(results, indent=2) + "\n").encode())

    def stored_results(self, state: RunState) -> dict[str, Any] | None:
        """The results, if they are whole and no epoch has been trained since."""
        try:
            results = json.loads(self.results.read_bytes())
            return results if results["epochs"] == len(state.history) else None
        except (OSError, ValueError, KeyError, TypeError):
            return None


def save_state(state: RunState, path: Path) -> None:
    """A model file of the latest weights, with the rest of `state` riding along."""
    run = {
        "settings": state.plan.values(),
        "data": state.fingerprints,
        "history": state.history,
        "seconds": state.seconds,
    }
    groups = {"best": state.best_weights, "optimiser": state.optimiser}
    extras = {f"{group}/{name}": x for group in groups for name, x in groups[group].items()}
    write_model_file(
        path, ModelFile(replace(state.card, notes={"run": run}), state.weights, extras)
    )


def read_state(path: Path) -> RunState:
    card, weights, extras = read_model_file(path)
    best, optimiser = (_under(prefix, extras) for prefix in ("best/", "optimiser/"))
    run: Any = card.notes.get("run")
    if not (_is_whole(run) and best.keys() == weights.keys() and _has_all_slots(optimiser)):
        raise FewShotError(
            f"{path} is a model, but lacks the state of a run, so training cannot go on from it. "
            "Start a new run with another --out."
        )
    try:
        plan, card = Plan.of(run["settings"]), replace(card, notes={})
    except FewShotError as error:
        raise FewShotError(
            f"Cannot resume {path}. {error} If a later release wrote it: Upgrade few-shot-paddle."
        ) from error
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
