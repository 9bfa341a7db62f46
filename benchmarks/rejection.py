"""How well `few-shot predict --reject P` finds images of a class that it has no examples of.

Each episode has examples of some classes, and asks about those and about one class more.
"""

import argparse
import sys

import numpy as np
from sklearn.metrics import roc_auc_score
from tqdm import tqdm

from few_shot import FewShotError, cli
from few_shot.checkpoints import Model
from few_shot.checkpoints.flags import add_model_arguments, model_from_arguments
from few_shot.core import features
from few_shot.core.drawing import EpisodeDrawer, EpisodeShape
from few_shot.core.runtime import Runtime
from few_shot.datasets import ClassSet, load_splits
from few_shot.metrics import half_width_95
from few_shot.predict.rows import is_rejected

THRESHOLDS = [0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999]


def answers(model: Model, classes: ClassSet, arguments: argparse.Namespace) -> np.ndarray:
    """Probabilities [episodes, ways + 1, queries, ways]. The last class is the unseen one."""
    n, k, q = arguments.shots, arguments.ways, arguments.queries
    drawer = EpisodeDrawer(classes.counts, EpisodeShape(n, k + 1, q), names=classes.names)
    episodes = drawer.draw(np.random.default_rng(arguments.seed), arguments.episodes)
    used = np.unique(episodes)
    found = features.extract(
        model.learner, map(classes.images, tqdm(used, leave=False, disable=None))
    )
    labels = np.eye(k, dtype=np.float32).repeat(n, axis=0)
    each = []
    for rows in np.searchsorted(used, episodes):
        state = features.adapt(model.learner, found[rows[: k * n]], labels)
        each.append(features.answers(model.learner, state, found[rows[(k + 1) * n :]]))
    return np.reshape(each, (-1, k + 1, q, k))


def percent(hits: np.ndarray) -> str:
    """The mean of `hits` [episodes, ...], with its 95% interval over the episodes."""
    shares = hits.reshape(len(hits), -1).mean(1)
    return f"{100 * shares.mean():.1f} +/- {100 * half_width_95(shares):.1f}"


def report(probabilities: np.ndarray, thresholds: list[float]) -> None:
    known, unseen = probabilities[:, :-1], probabilities[:, -1]
    right = known.argmax(-1) == np.arange(known.shape[1])[:, None]
    is_known = np.ones(probabilities.shape[:-1], bool)
    is_known[:, -1] = False
    # Over all episodes at once, since one threshold has to serve them all.
    area = roc_auc_score(is_known.ravel(), probabilities.max(-1).ravel())
    print(f"Accuracy without --reject: {percent(right)} %. Area under the ROC curve: {area:.3f}.\n")
    print("| P | Unseen called unknown, % | Known called unknown, % | Known labelled wrongly, % |")
    print("|---|---|---|---|")
    for threshold in thresholds:
        found, lost = is_rejected(unseen, threshold), is_rejected(known, threshold)
        print(f"| {threshold:g} | {percent(found)} | {percent(lost)} | {percent(~lost & ~right)} |")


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
        probabilities = answers(model, classes, arguments)
    print(
        f"{arguments.model} ({card.method}) on {dataset}, {splits.split} split, {arguments.part} "
        f"classes: {arguments.ways}-way {arguments.shots}-shot and one unseen class, "
        f"{arguments.queries} queries a class, {arguments.episodes} episodes, "
        f"seed {arguments.seed}."
    )
    report(probabilities, arguments.thresholds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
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
