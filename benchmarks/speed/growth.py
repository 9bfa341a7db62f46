"""How our time and memory grow with the size of a step, and with the length of a run."""

from collections.abc import Iterator

from benchmarks.speed.race import median
from benchmarks.speed.worker import Contestant
from benchmarks.speed.workloads import WORKLOADS

_TENFOLD = {"proto": "ways", "maml2": "tasks"}
_LONG_RUNS = {
    "MatchingNet with FCE": WORKLOADS["fce"],
    "MAML, 4 tasks, second order": WORKLOADS["maml2"]._replace(tasks=4),
}


def scaling_table(rounds: int) -> Iterator[str]:
    yield "| Work | Ten times the | Time | Peak memory |\n|---|---|---|---|"
    for name, field in _TENFOLD.items():
        work = WORKLOADS[name]
        larger = work._replace(**{field: 10 * getattr(work, field)})
        small, large = (Contestant(each, "paddle", "auto") for each in (work, larger))
        for contestant in (small, large) * rounds:
            contestant.run(0.5)
        small.close()
        large.close()
        ratios = median(large) / median(small), large.peak / small.peak
        yield f"| {work.title} | {field} | {ratios[0]:.1f}× | {ratios[1]:.1f}× |"


def long_run_table() -> Iterator[str]:
    yield "| Work | MB after 200 steps | After 1,000 | After 2,000 |\n|---|---|---|---|"
    for title, work in _LONG_RUNS.items():
        contestant, cells = Contestant(work, "paddle", "auto"), []
        for steps in (200, 800, 1000):
            contestant.run(steps=steps)
            cells.append(f"{contestant.resident:.0f}")
        contestant.close()
        yield f"| {title} | {' | '.join(cells)} |"
