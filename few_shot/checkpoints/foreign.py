"""Files in the reference's layouts: which suffix is which, and how a model is written to one."""

import logging
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from few_shot.checkpoints.card import Card
from few_shot.checkpoints.graph_files import is_graph_file
from few_shot.checkpoints.layouts import Layout
from few_shot.checkpoints.pdparams import read_pdparams, without_lstm_aliases, write_pdparams
from few_shot.checkpoints.pth import read_pth, starts_like_pth, write_pth
from few_shot.checkpoints.state_dict import StateDict, damaged
from few_shot.errors import FewShotError
from few_shot.options import flag_name

log = logging.getLogger(__name__)


class Format(NamedTuple):
    read: Callable[[Path], StateDict]
    write: Callable[[Path, Mapping[str, np.ndarray], Mapping[str, Any]], None]
    torch: bool


FORMATS = {
    ".pdparams": Format(read_pdparams, write_pdparams, torch=False),
    ".pth": Format(read_pth, write_pth, torch=True),
    ".pt": Format(read_pth, write_pth, torch=True),
}

# PyTorch's BatchNorm counts its batches. Nothing reads the count, but a round trip keeps it.
COUNTER = "num_batches_tracked"

# Options that change a model's answers and that the reference lacks, with the value it implies.
_REFERENCE_VALUES = {
    "temperature": 1,
    "learn_scale": False,
    "views": 1,
    "mirror": False,
    "blend": 0,
    "neighbours": 0,
    "inductive": False,
    "learn_inner_lr": False,
    "zero_head": False,
}


def foreign_format(path: Path) -> Format | None:
    return FORMATS.get(path.suffix.lower())


def format_to_read(path: Path) -> Format | None:
    """None for safetensors. The content decides, since scripts save under any name they like."""
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError as error:
        raise damaged(path, error) from error
    if start[8:9] == b"{":
        return None
    if is_graph_file(path):
        raise FewShotError(
            f"{path} belongs to an exported graph, which runs in ONNX Runtime or Paddle Inference "
            "(see docs/deploy.md). Give the model that it was exported from."
        )
    if starts_like_pth(start):
        return FORMATS[".pth"]
    return FORMATS[".pdparams"] if start.startswith(pickle.PROTO) else foreign_format(path)


def without_bookkeeping(
    tensors: Mapping[str, np.ndarray],
) -> tuple[dict[str, np.ndarray], int | None]:
    """The weights alone; and the largest of PyTorch's batch counters, if there are any."""
    counters = {
        name: int(array)
        for name, array in tensors.items()
        if name.endswith("." + COUNTER) and array.ndim == 0 and array.dtype.kind == "i"
    }
    rest = {name: array for name, array in tensors.items() if name not in counters}
    return without_lstm_aliases(rest), max(counters.values(), default=None)


def write_foreign(path: Path, form: Format, learner: Any, card: Card) -> None:
    layout = Layout.of_reference(card.method, form.torch).of_layers(learner)
    tensors = layout.export(learner.weights())
    if form.torch:
        count = card.notes.get(COUNTER)
        counter = np.array(count if type(count) is int and 0 <= count < 2**63 else 0, np.int64)
        norms = [name.removesuffix("running_var") for name in tensors if "running_var" in name]
        tensors |= {norm + COUNTER: counter for norm in norms}
    form.write(path, tensors, card.to_json())
    lacking = [
        flag_name(name)
        for name, value in _REFERENCE_VALUES.items()
        if getattr(card.options, name, value) != value
    ]
    if lacking and form.torch:
        log.warning(
            "The reference has no %s, so its code will not give this model's answers from %s.",
            " or ".join(lacking),
            path,
        )
