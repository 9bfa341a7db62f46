"""The scores of the models that come with the package, on their own data sets' test classes."""

import argparse
import tempfile
from itertools import compress
from pathlib import Path

from benchmarks.photographs import write_runs
from benchmarks.tables import print_header, print_row
from few_shot.checkpoints import Model, load_model
from few_shot.checkpoints.published import published_models
from few_shot.eval import evaluate_model
from few_shot.eval.comparison import compare_loaded

FIVE_WAYS = {f"5-way {n}-shot": {"k_test": 5, "n_test": n} for n in (1, 5)}
OMNIGLOT = FIVE_WAYS | {f"20-way {n}-shot": {"k_test": 20, "n_test": n} for n in (1, 5)}
OMNIGLOT |= {"Within an alphabet": {"within_alphabet": True, "k_test": 20}}
PHOTOS = {title: protocol | {"q_test": 15} for title, protocol in FIVE_WAYS.items()}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", default=[*published_models()], metavar="MODEL")
    parser.add_argument("--episodes", type=int, default=10_000, help="MAML gets at most 2,000")
    parser.add_argument("--part", choices=("test", "val"), default="test")
    parser.add_argument("--dataset", help="in place of each model's own")
    parser.add_argument("--runs", action="store_true", help="score Lake's runs in place of those")


def run(given: argparse.Namespace) -> None:
    models = {name: load_model(name) for name in given.models}
    if given.runs:
        return _print_runs(models, given.data)
    for dataset in dict.fromkeys(model.card.dataset for model in models.values()):
        protocols = OMNIGLOT if dataset == "omniglot" else PHOTOS
        print_header(given.dataset or dataset, "Split", *protocols)
        for name, model in models.items():
            if model.card.dataset == dataset:
                _print_scores(name, model, [*protocols.values()], given)


def _print_scores(name: str, model: Model, protocols: list, given: argparse.Namespace) -> None:
    ways = getattr(model.card.options, "k", None)
    settings = {"episodes": min(given.episodes, 2000) if ways else given.episodes}
    settings |= {"part": given.part} | ({"dataset": given.dataset} if given.dataset else {})
    fits = [x["k_test"] <= (ways or x["k_test"]) for x in protocols]
    columns = [x | settings for x in compress(protocols, fits)]
    # As one comparison, so that the protocols share the images' features.
    found = iter(compare_loaded(lambda x, _: x, [model], [], columns, given.data, None, False))
    scores = [next(found) if fit else None for fit in fits]
    kinds = {", transductive": "", ", inductive": "inductive_"} if ways else {"": ""}
    for kind, prefix in kinds.items():
        cells = (_cell(x[f"{prefix}accuracy"], x[f"{prefix}ci95"]) if x else "" for x in scores)
        print_row(f"`{name}`{kind}", model.card.split, *cells)


def _print_runs(models: dict[str, Model], data: Path) -> None:
    print_header("Model", "Errors on Lake's runs, %", "Errors on the same, photographed, %")
    with tempfile.TemporaryDirectory() as folder:
        photographed = write_runs(data, Path(folder))
        for name, model in models.items():
            scores = (
                evaluate_model(model, dataset=x, data=data) for x in ("all_runs", photographed)
            )
            print_row(f"`{name}`", *(_cell(1 - x["accuracy"], x["ci95"]) for x in scores))


def _cell(share: float, interval: float) -> str:
    return f"{100 * share:.2f} ± {100 * interval:.2f}"
