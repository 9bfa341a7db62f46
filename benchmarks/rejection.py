"""How well `--reject P` and `--unknown` find images of a class that has no examples.

Each episode has examples of some classes, and asks about those and about one class more.
"""

import argparse
import sys

import numpy as np
from sklearn.metrics import roc_auc_score
from tqdm import tqdm
from unknown import familiarities, fit_of

from few_shot import FewShotError, cli
from few_shot.checkpoints import Model
from few_shot.checkpoints.flags import add_model_arguments, model_from_arguments
from few_shot.core import features
from few_shot.core.drawing import EpisodeDrawer, EpisodeShape
from few_shot.core.runtime import Runtime
from few_shot.datasets import ClassSet, load_splits
from few_shot.metrics import half_width_95
from few_shot.predict.fitted import Embedder
from few_shot.predict.rows import UNKNOWN_RATE, is_rejected

THRESHOLDS = [0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999]


def answers(model: Model, classes: ClassSet, arguments: argparse.Namespace) -> list[np.ndarray]:
    """Probabilities [episodes, ways + 1, queries, ways], and whether --unknown turns each away.

    The last class is the unseen one.
    """
    n, k, q = arguments.shots, arguments.ways, arguments.queries
    drawer = EpisodeDrawer(classes.counts, EpisodeShape(n, k + 1, q), names=classes.names)
    episodes = drawer.draw(np.random.default_rng(arguments.seed), arguments.episodes)
    used = np.unique(episodes)
    found = features.extract(
        model.learner, map(classes.images, tqdm(used, leave=False, disable=None))
    )
    embedder, each, far = Embedder(model, invert=False), [], []
    for rows in np.searchsorted(used, episodes):
        fit = fit_of(embedder, found[rows[: k * n]], np.arange(k).repeat(n))
        each.append(fit.probabilities(queries := found[rows[(k + 1) * n :]]))
        far.append(familiarities(fit, queries) < fit.threshold(UNKNOWN_RATE))
    return [np.reshape(each, (-1, k + 1, q, k)), np.reshape(far, (-1, k + 1, q))]


def percent(hits: np.ndarray) -> str:
    """The mean of `hits` [episodes, ...], with its 95% interval over the episodes."""
    shares = hits.reshape(len(hits), -1).mean(1)
    return f"{100 * shares.mean():.1f} +/- {100 * half_width_95(shares):.1f}"


def report(probabilities: np.ndarray, far: np.ndarray, thresholds: list[float]) -> None:
    known = probabilities[:, :-1]
    right = known.argmax(-1) == np.arange(known.shape[1])[:, None]
    is_known = np.ones(probabilities.shape[:-1], bool)
    is_known[:, -1] = False
    # Over all episodes at once, since one threshold has to serve them all.
    area = roc_auc_score(is_known.ravel(), probabilities.max(-1).ravel())
    print(f"Accuracy without --reject: {percent(right)} %. Area under the ROC curve: {area:.3f}.\n")
    print("| P | Unseen called unknown, % | Known called unknown, % | Known labelled wrongly, % |")
    print("|---|---|---|---|")
    rules = {f"{each:g}": is_rejected(probabilities, each) for each in thresholds}
    for rule, rejected in (rules | {"--unknown": far}).items():
        found, lost = rejected[:, -1], rejected[:, :-1]
        print(f"| {rule} | {percent(found)} | {percent(lost)} | {percent(~lost & ~right)} |")


def measure(arguments: argparse.Namespace) -> None:
    with Runtime.pick(vars(arguments)).applied():
        model = model_from_arguments(arguments)
        card = model.card
        dataset = arguments.dataset or card.dataset or "omniglot"
        split = (dataset == card.dataset and card.split) or "standard"
        splits = load_splits(dataset, split, card.images, for_scoring=True)
        classes = splits.part(arguments.part, rotate=False)
        if set(card.trained_on) & set(classes.origins):
            raise FewShotError("The model was trained on these classes. Give another --dataset.")
        probabilities, far = answers(model, classes, arguments)
    print(
        f"{arguments.model} ({card.method}) on {dataset}, {splits.split} split, {arguments.part} "
        f"classes: {arguments.ways}-way {arguments.shots}-shot and one unseen class, "
        f"{arguments.queries} queries a class, {arguments.episodes} episodes, "
        f"seed {arguments.seed}."
    )
    report(probabilities, far, arguments.thresholds)


def main() -> int:
    parser = cli.Parser("rejection", __doc__, None)
    parser.prog = "rejection.py"
    parser.add_argument("--dataset", help="a name, folder or zip (default: the model's own)")
    parser.add_argument("--part", choices=("test", "val"), default="test")
    for flag, default in {"ways": 5, "shots": 5, "queries": 5, "episodes": 600, "seed": 0}.items():
        parser.add_argument(f"--{flag}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--thresholds", type=float, nargs="+", default=THRESHOLDS)
    add_model_arguments(parser)
    parser.add_options("hardware", Runtime)
    return cli.run(parser, measure)


if __name__ == "__main__":
    sys.exit(main())
