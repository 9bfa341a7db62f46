"""One workload on every contestant, in alternating rounds, and its rows in the tables."""

import statistics
import sys
from typing import NamedTuple

from benchmarks.speed.worker import Contestant
from benchmarks.speed.workloads import Workload

_ROUND_SECONDS = 0.6
_SECONDS_FOR_CONTEXT = 3

HEADER = (
    "| Work | Ours, ms | Tuned PyTorch, ms | Its fastest form | Speed-up "
    "| Of the matmul limit |\n|---|---|---|---|---|---|"
)
CONTEXT_HEADER = (
    "| Work | Other forms of tuned PyTorch, ms | Stock Paddle, ms | PyTorch in float64, ms "
    "| Our peak, MB | Tuned PyTorch's least peak, MB |\n|---|---|---|---|---|---|"
)


class Result(NamedTuple):
    work: Workload
    ours: Contestant
    peers: list[Contestant]  # the fastest first
    context: dict[str, Contestant]

    def row(self, matmul_gigaflops: float) -> str:
        ours, peer, work = self.ours, self.peers[0], self.work
        ratio = median(peer) / median(ours)
        share = work.gigaflops / (median(ours) / 1000) / matmul_gigaflops
        cells = work.title, _spread(ours), _spread(peer), peer.variant, f"{ratio:.2f}×"
        return f"| {' | '.join(cells)} | {share:.0%} |"

    def context_row(self) -> str:
        others = ", ".join(f"{peer.variant} {median(peer):.0f}" for peer in self.peers[1:])
        slow = [self.context.get(variant) for variant in ("stock", "float64")]
        peaks = self.ours.peak, min(peer.peak for peer in self.peers)
        cells = [f"{median(each):.0f}" if each else "" for each in slow]
        cells += [f"{peak:.0f}" for peak in peaks]
        return f"| {self.work.title} | {others} | {' | '.join(cells)} |"


def race(work: Workload, rounds: int, quick: bool, compiled: bool) -> Result:
    forms = ["eager", "func"] if work.method == "maml" else ["eager"]
    # torch.compile cannot differentiate twice, so MAML's loop does not compile.
    forms += ["func+compile" if work.method == "maml" else "compile"] * compiled
    ours, peers = Contestant(work, "paddle", "auto"), []
    for form in forms:
        try:
            peers.append(Contestant(work, "torch", form))
        except ChildProcessError as error:
            if "compile" not in form:
                raise
            print(f"{error} on {work.title}, and is left out.", file=sys.stderr)
    for _ in range(rounds):
        for contestant in ours, *peers:
            contestant.run(_ROUND_SECONDS)
    for contestant in ours, *peers:
        contestant.close()

    context = {}
    for framework, variant in () if quick else (("paddle", "stock"), ("torch", "float64")):
        context[variant] = Contestant(work, framework, variant)
        context[variant].run(_SECONDS_FOR_CONTEXT)
        context[variant].close()
    return Result(work, ours, sorted(peers, key=median), context)


def median(contestant: Contestant) -> float:
    return statistics.median(map(statistics.median, contestant.rounds))


def _spread(contestant: Contestant) -> str:
    rounds = [statistics.median(times) for times in contestant.rounds]
    return f"{median(contestant):.0f} ({min(rounds):.0f}–{max(rounds):.0f})"
