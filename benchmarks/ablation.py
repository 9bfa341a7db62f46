"""Recompute what each part of the tuned recipe adds, for docs/results.md. It needs Omniglot."""

import argparse
import logging
from pathlib import Path
from typing import Any

from few_shot.eval import evaluate_model
from few_shot.train import train

SHORT_RUN = {"recipe": "tuned", "epochs": 3, "episodes_per_epoch": 100, "report": False}
CHANGES: dict[str, dict[str, Any]] = {
    "none": {},
    "no-distortions": {"distortion": 0},
    "no-mirrors": {"mirrors": False},
    "no-alphabets": {"alphabet_ways": 0},
    "no-turns": {"take_turns": False},
    "l2": {"distance": "l2", "temperature": 1, "learn_scale": False},
    "60-ways": {"k_train": 60, "q_train": 5},
    "constant-rate": {"schedule": "constant"},
    "no-decay": {"weight_decay": 0},
}
PROTOCOLS = {"20-way 1-shot": {"k_test": 20}, "Within an alphabet": {"within_alphabet": True}}


def cell(run: Path, protocol: dict[str, Any]) -> str:
    # Other episodes than those that chose the best epoch.
    score = evaluate_model(run, part="val", episodes=5000, seed=1, **protocol)
    return f"{100 * score['accuracy']:.2f} ± {100 * score['ci95']:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"), help="runs resume here")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    logging.getLogger("few_shot").setLevel(logging.WARNING)
    print(f"| Change | {' | '.join(PROTOCOLS)} |\n|---|---|---|")
    for name, change in CHANGES.items():
        run, settings = arguments.out / name, SHORT_RUN | change
        train(out=run, resume=True, verbose=False, threads=arguments.threads, **settings)
        cells = (cell(run, protocol) for protocol in PROTOCOLS.values())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
