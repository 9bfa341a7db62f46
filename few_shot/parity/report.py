"""The errors at each stage, the tolerances that they must meet, and their table."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

LOGITS, LOSS, GRADIENTS, STATISTICS = "logits", "loss", "gradients", "running statistics"

# docs/parity.md gives the reasons.
FLOAT64_TOLERANCE = 1e-9
FLOAT32_TOLERANCE = 1e-4
FLOAT32_GRADIENT_TOLERANCE = 1e-2


class Stage(NamedTuple):
    mode: str  # "eval" or "train"
    name: str


# What one framework computed: the named arrays of each stage, in the order of computation.
Trace = dict[Stage, dict[str, np.ndarray]]


@dataclass(frozen=True)
class Row:
    dtype: str
    kernels: str
    mode: str
    stage: str
    absolute: float
    relative: float  # to the largest magnitude that PyTorch has at this stage
    tolerance: float  # on the relative error
    tensor: str  # where the error is largest, in a stage of several tensors
    shapes: str = ""  # if they differ

    @property
    def passed(self) -> bool:
        return self.relative <= self.tolerance


@dataclass(frozen=True)
class Report:
    """`print` it for a table. It is true if every stage is within its tolerance."""

    title: str
    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()

    @property
    def first_mismatch(self) -> Row | None:
        return next((row for row in self.rows if not row.passed), None)

    @property
    def passed(self) -> bool:
        return self.first_mismatch is None

    def __bool__(self) -> bool:
        return self.passed

    def to_json(self) -> dict[str, Any]:
        first = self.first_mismatch
        return {
            "title": self.title,
            "passed": self.passed,
            "first_mismatch": _row_json(first) if first else None,
            "rows": [_row_json(row) for row in self.rows],
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        return "\n".join([self.title, *_table(self.rows), *self.notes, self._verdict()])

    def _verdict(self) -> str:
        if not (row := self.first_mismatch):
            return "Paddle matches PyTorch at every stage."
        where = f", in {row.tensor}" if row.tensor else ""
        size = f"The relative error is {row.relative:.1e}, and {row.tolerance:.0e} is allowed."
        return (
            f"MISMATCH, first at: {row.stage} ({row.mode} mode, {row.dtype}, {row.kernels}{where})."
            f" {row.shapes or size}"
        )


def measure(ours: Trace, theirs: Trace, dtype: str, kernels: str) -> list[Row]:
    """A row for each stage that both traces have."""
    rows = []
    for stage in (stage for stage in ours if stage in theirs):
        errors = _errors(ours[stage], theirs[stage])
        tensor = max(errors, key=errors.__getitem__)
        # One scale for the stage: a bias before BatchNorm has a gradient of zero plus rounding.
        scale = max(float(np.abs(array).max(initial=0)) for array in theirs[stage].values())
        # Logits and losses are logarithms: near zero, they are differences of numbers near 1.
        if stage.name.startswith((LOGITS, LOSS)) or not scale > 0:
            scale = max(1.0, scale)
        relative = errors[tensor] / scale if math.isfinite(errors[tensor]) else math.inf
        a, b = (
            list(x[stage][tensor].shape) if tensor in x[stage] else None for x in (ours, theirs)
        )
        shapes = "" if a == b else f"Its shape is {a} in Paddle and {b} in PyTorch."
        error, tolerance = errors[tensor], _tolerance(stage, dtype)
        rows.append(Row(dtype, kernels, *stage, error, relative, tolerance, tensor, shapes))
    return rows


def _errors(ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Each tensor's largest error: infinite if it is absent, misshapen or not finite."""
    errors = dict.fromkeys([*theirs, *ours], math.inf)
    for name in ours.keys() & theirs.keys():
        a, b = ours[name], theirs[name]
        if a.shape == b.shape and np.isfinite(a).all() and np.isfinite(b).all():
            errors[name] = float(np.abs(a.astype(np.float64) - b).max(initial=0))
    return errors


def _tolerance(stage: Stage, dtype: str) -> float:
    if dtype == "float64":
        return FLOAT64_TOLERANCE
    return FLOAT32_GRADIENT_TOLERANCE if stage.name == GRADIENTS else FLOAT32_TOLERANCE


def _row_json(row: Row) -> dict[str, Any]:
    values = {name: None if value == math.inf else value for name, value in asdict(row).items()}
    return {**values, "passed": row.passed}


def _table(rows: tuple[Row, ...]) -> list[str]:
    """A line for each stage, and a pair of columns for each dtype and kernel path."""
    cells = {((row.mode, row.stage), (row.dtype, row.kernels)): row for row in rows}
    stages, paths = (list(dict.fromkeys(key[axis] for key in cells)) for axis in (0, 1))
    left = max((len(name) for _, name in stages), default=0) + 7

    def cell(row: Row | None) -> str:
        if row is None:
            return ""
        return f"{row.absolute:<9.1e}{row.relative:.1e}{'' if row.passed else ' !'}"

    lines = [
        ["", *(f"{dtype}, {kernels}" for dtype, kernels in paths)],
        ["mode  stage", *["absolute relative"] * len(paths)],
        *([f"{s[0]:6}{s[1]}", *(cell(cells.get((s, path))) for path in paths)] for s in stages),
    ]
    return [(f"{a:{left}} " + "".join(f"{b:21}" for b in rest)).rstrip() for a, *rest in lines]
