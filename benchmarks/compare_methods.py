"""Recompute the table of methods in docs/own-data.md: Conv4, on an equal number of images."""

import argparse
import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from few_shot.checkpoints import Model, load_model
from few_shot.checkpoints.model import new_model
from few_shot.eval import evaluate_model
from few_shot.train import train

IMAGES_A_STEP = 100
EPOCHS = 10
NOISES = (0.01, 0.03, 0.1, 0.3, 1.0)

# Each fills a step with IMAGES_A_STEP images.
_EPISODES = {"k_train": 20, "q_train": 4}
_MAML = {"meta_batch_size": 4, "q_train": 4, "order": 2, "inner_lr": 0.05, "inner_val_steps": 2}
ROWS: dict[str, dict[str, Any]] = {
    "proto": {"method": "proto", **_EPISODES},
    "matching": {"method": "matching", "temperature": 0.1, "learn_scale": True, **_EPISODES},
    "baseline": {"method": "baseline", "k_train": 50, "q_train": 1},
    "mahalanobis": {"method": "mahalanobis", **_EPISODES},
    "fedsnet": {"method": "fedsnet", **_EPISODES},
    "fedsnet-frequency-only": {"method": "fedsnet", "subspaces": False, **_EPISODES},
    "fedsnet-subspaces-only": {"method": "fedsnet", "frequency": False, **_EPISODES},
    "maml": {"method": "maml", "inductive": True, "val_episodes": 40, **_MAML},
}


def scores(model: Model, episodes: int) -> str:
    found = (evaluate_model(model, n_test=n, q_test=5, episodes=episodes) for n in (1, 5))
    return " | ".join(f"{100 * x['accuracy']:.1f} ± {100 * x['ci95']:.1f}" for x in found)


def print_noises(run: Path, episodes: int) -> None:
    for noise in NOISES:
        score = evaluate_model(load_model(run, noise=noise), part="val", episodes=episodes)
        accuracy = f"{100 * score['accuracy']:.1f} ± {100 * score['ci95']:.1f}"
        print(f"--noise {noise}: {accuracy} at 5-way 1-shot on the validation classes", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a folder or zip with 50 training classes or more")
    parser.add_argument("--out", type=Path, default=Path("runs/compare"), help="runs resume here")
    parser.add_argument("--image-size", type=int, default=32)
    parser.add_argument("--images", type=int, default=60_000, help="that each method trains on")
    parser.add_argument("--episodes", type=int, default=600, help="in each test")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    logging.getLogger("few_shot").setLevel(logging.WARNING)
    common = {
        "dataset": arguments.dataset,
        "image_size": arguments.image_size,
        "epochs": EPOCHS,
        "episodes_per_epoch": arguments.images // (EPOCHS * IMAGES_A_STEP),
        "schedule": "cosine",
        "k_val": 5,
        "q_val": 5,
        "val_episodes": 200,
        "test_episodes": 2,  # The table's own tests follow.
        "threads": arguments.threads,
        "report": False,
    }
    print("| Method | 5-way 1-shot | 5-way 5-shot |\n|---|---|---|")
    for name in arguments.rows:
        train(out=arguments.out / name, resume=True, verbose=False, **common | ROWS[name])
        model = load_model(arguments.out / name)
        if name == "proto":
            untrained = new_model(replace(model.card, trained_on=()))
            print(f"| untrained | {scores(untrained, arguments.episodes)} |")
        print(f"| {name} | {scores(model, arguments.episodes)} |", flush=True)
    if "fedsnet" in arguments.rows:
        print_noises(arguments.out / "fedsnet", arguments.episodes)
    print(f"{time.process_time() / 60:.1f} CPU-minutes")


if __name__ == "__main__":
    main()
