"""Tables in Markdown, printed row by row, since a benchmark may take an hour."""

from collections.abc import Iterable

import numpy as np

from few_shot.metrics import half_width_95


def print_header(*cells: object) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|", flush=True)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def with_interval(shares: Iterable[float]) -> str:
    """Their mean in %, and its 95% interval."""
    values = 100 * np.array([*shares], float)
    return f"{values.mean():.1f} ± {half_width_95(values):.1f}"


def percent(shares: Iterable[float]) -> list[str]:
    return [f"{100 * share:.1f}" for share in shares]
