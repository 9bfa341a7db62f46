"""The files of a run.

`last.safetensors` alone says how far a run has come, and it is replaced in one atomic step. The
other files follow from it, so whatever a kill leaves of them, a resumed run writes them again.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock

from few_shot.callbacks.csv_log import write_csv
from few_shot.errors import FewShotError
from few_shot.storage import write_atomically, write_tensors
from few_shot.train.state import RunState, read_state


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
                for file in self._files:
                    for left_by_a_kill in self.path.glob(f".{file.name}.*.partial"):
                        left_by_a_kill.unlink()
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
