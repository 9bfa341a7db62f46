"""What `eval --report` needs beside the score: a file to write, and the run's history."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from few_shot.callbacks.base import Logs
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.model import read_model_file
from few_shot.errors import FewShotError
from few_shot.storage import atomic_path

_PLOTTED = ("epoch", "loss", "accuracy", "val_loss", "val_accuracy")


@contextmanager
def report_file(target: str | os.PathLike[str]) -> Iterator[Path]:
    """As `atomic_path`, but a bad `target` is refused before the work of scoring."""
    # The ending also keeps a slip of the hand from replacing a model.
    if Path(target).suffix.lower() not in (".html", ".htm") or Path(target).is_dir():
        raise FewShotError(f"--report needs a file whose name ends in .html, not {target}.")
    with atomic_path(target) as partial:
        partial.touch()
        yield partial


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
