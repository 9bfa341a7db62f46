"""The runs of `train --seeds`, and intervals that count both their seeds and their episodes."""

import json
import math
import os
from itertools import pairwise
from pathlib import Path

import numpy as np

from few_shot.errors import FewShotError
from few_shot.metrics import half_width_95, reach_95
from few_shot.options import flag_name


def seed_runs(source: object) -> list[Path]:
    """None, unless it is such a folder."""
    if not isinstance(source, str | os.PathLike):
        return []
    runs = sorted(Path(source).glob("seed-*/"))
    if unfinished := [run for run in runs if not (run / "results.json").exists()]:
        raise FewShotError(f"{unfinished[0]} is not finished. Train again with --resume.")
    for first, other in pairwise(runs):
        ours, theirs = map(_settings_of, (first, other))
        # The data's path may be written in another way, and `eval` compares its classes.
        for name in sorted(ours.keys() & theirs.keys() - {"seed", "dataset"}):
            if ours[name] != theirs[name]:
                raise FewShotError(
                    f"{first} and {other} are not seeds of one run: {flag_name(name)} is "
                    f"{ours[name]} and {theirs[name]}. Train them alike, or give each as a MODEL."
                )
    return runs


def _settings_of(run: Path) -> dict[str, object]:
    try:
        return dict(json.loads((run / "results.json").read_bytes())["settings"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FewShotError(
            f"Cannot read the results of {run}. Train again with --resume."
        ) from error


def interval_of(values: np.ndarray) -> float:
    """Half the 95% interval of the mean of [seeds, episodes]."""
    by_seed = half_width_95(values.mean(1)) if len(values) > 1 else 0
    return math.hypot(by_seed, half_width_95(values.mean(0)))


def interval_between(one: np.ndarray, other: np.ndarray) -> float:
    """The same for the difference of two, on the same episodes, whose runs are not paired.

    By Welch's rule. A single run is taken to vary as much as the other's seeds do.
    """
    by_episode = half_width_95(one.mean(0) - other.mean(0))
    spreads = [(x.mean(1).var(ddof=1), len(x) - 1) for x in (one, other) if len(x) > 1]
    if not any(variance for variance, _ in spreads):
        return by_episode
    squares = spreads[0][0] / len(one), spreads[-1][0] / len(other)
    freedom: float = spreads[0][1]
    if len(spreads) == 2:
        freedom = sum(squares) ** 2 / (squares[0] ** 2 / freedom + squares[1] ** 2 / spreads[1][1])
    return math.hypot(reach_95(freedom) * math.sqrt(sum(squares)), by_episode)
