"""The files that an evaluation writes. A bad name is refused before the work of scoring."""

import csv
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from few_shot.callbacks.base import Logs
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.model import read_model_file
from few_shot.core.scoring import Scores
from few_shot.errors import FewShotError
from few_shot.storage import atomic_path, require_own
from few_shot.text import for_spreadsheet

_PLOTTED = ("epoch", "loss", "accuracy", "val_loss", "val_accuracy")
_REPORT_MARK = b"; img-src data:; style-src "  # of its policy


def report_file(target: str | os.PathLike[str]) -> AbstractContextManager[Path]:
    return _checked_path(target, "--report", (".html", ".htm"), _REPORT_MARK)


def episodes_file(target: str | os.PathLike[str] | None) -> AbstractContextManager[Path | None]:
    return (
        nullcontext()
        if target is None
        else _checked_path(target, "--per-episode", (".csv",), b"model,episode,accuracy,loss")
    )


@contextmanager
def _checked_path(
    target: str | os.PathLike[str], flag: str, endings: Sequence[str], mark: bytes
) -> Iterator[Path]:
    # The ending also keeps a slip of the hand from replacing a model.
    if Path(target).suffix.lower() not in endings or Path(target).is_dir():
        raise FewShotError(f"{flag} needs a file whose name ends in {endings[0]}, not {target}.")
    require_own(target, flag, mark)
    with atomic_path(target) as partial:
        partial.touch()
        yield partial


def write_episodes(path: Path, scored: Sequence[tuple[str, Scores]]) -> None:
    """A line for each model and episode."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerow(["model", "episode", "accuracy", "loss"])
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for name, scores in scored:
            pairs = zip(scores.accuracies.tolist(), scores.losses.tolist(), strict=True)
            table.writerows((for_spreadsheet(name), at, *pair) for at, pair in enumerate(pairs))


def training_history(card: Card, source: object) -> tuple[list[Logs], int | None]:
    """The logs of the run that made a model, if `source` has them, and the model's epoch."""
    epoch = card.notes.get("epoch")
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        with suppress(FewShotError):  # The model can be scored without its run.
            card = read_model_file(Path(source, "last.safetensors")).card
    try:
        history = [{key: float(x[key]) for key in _PLOTTED} for x in card.notes["run"]["history"]]
    except (KeyError, TypeError, ValueError):
        return [], None
    return history, epoch if isinstance(epoch, int) else len(history)
