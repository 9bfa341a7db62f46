"""Train in Paddle and in PyTorch from the same weights on the same episodes, and plot the losses.

python benchmarks/parity_curves.py
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import paddle
import torch
from matplotlib.figure import Figure

from few_shot.checkpoints import Card, new_model
from few_shot.checkpoints.layouts import Layout
from few_shot.core.drawing import EpisodeDrawer, EpisodeShape
from few_shot.core.registry import METHODS
from few_shot.datasets import ImageSettings, load_splits
from few_shot.methods import BackboneOptions
from few_shot.parity.learners import as_episode, as_tasks, loaded_twin
from few_shot.parity.samples import Sample

RUNS = {
    "ProtoNet": ("proto", {}),
    "MatchingNet with FCE": ("matching", {"fce": True}),
    "MAML, second order": ("maml", {"order": 2}),
}
WAYS = 5
TOLERANCE = 1e-6
RATE = 1e-3


def loss_curves(run: str, width: int, episodes: Iterable[Sample]) -> np.ndarray:
    """Paddle's and PyTorch's loss at each step of Adam in float64: [2, steps]."""
    method, options = RUNS[run]
    card = Card(method, METHODS.options_for(method, options), BackboneOptions(width=width))
    learner = new_model(card, seed=0, dtype="float64").learner
    twin = loaded_twin(card, Layout.of_reference(method, torch=True).export(learner.weights()))
    ours = paddle.optimizer.Adam(RATE, parameters=learner.parameters())
    theirs = torch.optim.Adam(twin.network.parameters(), RATE)
    losses = []
    for episode in episodes:
        pair = learner.loss(as_episode(episode, "float64"))[0], twin.loss(as_tasks(episode))[0]
        for loss, optimiser in zip(pair, (ours, theirs), strict=True):
            loss.backward()
            optimiser.step()
        ours.clear_grad()
        theirs.zero_grad()
        losses.append([loss.item() for loss in pair])
    return np.transpose(losses)


def training_episodes(dataset: str, steps: int) -> list[Sample]:
    """One task a step, with one shot and one query of each class."""
    classes = load_splits(dataset, "standard", ImageSettings()).part("train")
    drawn = EpisodeDrawer(classes.counts, EpisodeShape(1, WAYS, 1)).draw(
        np.random.default_rng(0), steps
    )
    labels = np.arange(WAYS, dtype=np.int64)[None]
    return [Sample(x[None, :WAYS], labels, x[None, WAYS:], labels) for x in classes.images(drawn)]


def plot(curves: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    axes = figure.subplots(2, len(curves), sharex=True, sharey="row")
    for (run, (ours, theirs)), (top, bottom) in zip(curves.items(), axes.T, strict=True):
        steps = np.arange(len(ours)) + 1
        top.plot(steps, theirs, color="#f2b279", linewidth=2.5, label="PyTorch")
        top.plot(steps, ours, color="#1f4e9c", linewidth=0.7, label="Paddle")
        top.set_title(run)
        bottom.semilogy(steps, np.abs(ours - theirs), ".", color="#333333", markersize=2)
        bottom.axhline(TOLERANCE, color="#999999", linestyle="--")
        bottom.set_xlabel("step")
    axes[0, 0].legend()
    axes[0, 0].set_ylabel("training loss")
    axes[1, 0].set_ylabel("difference")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=85)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", choices=("omniglot", "glyphs"), default="omniglot")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--out", type=Path, default=Path("docs/images/parity_curves.png"))
    arguments = parser.parse_args()
    episodes, curves = training_episodes(arguments.dataset, arguments.steps), {}
    for run in RUNS:
        curves[run] = loss_curves(run, arguments.width, episodes)
        gaps = np.abs(curves[run][0] - curves[run][1])
        apart = np.flatnonzero(gaps > TOLERANCE) + 1
        print(
            f"{run}: {gaps[:20].max():.1e} in the first 20 steps, {gaps.max():.1e} in all; "
            + (f"past {TOLERANCE} at step {apart[0]}" if apart.size else f"never past {TOLERANCE}"),
            flush=True,
        )
    plot(curves, arguments.out)


if __name__ == "__main__":
    main()
