"""The protocol of an evaluation: its settings, and a score under it in words."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from few_shot.core.drawing import EpisodeShape
from few_shot.core.registry import METHODS
from few_shot.options import ENCODING_HELP, Options, option
from few_shot.settings import MAX_WAYS


@dataclass(frozen=True)
class EvalOptions(Options):
    dataset: str = option(
        "omniglot",
        "omniglot, all_runs (Lake's fixed runs), cifar-fs, fc100, glyphs, miniImageNet, "
        "or a path (default: the model's own)",
    )
    split: str = option(
        "standard", "standard, vinyals, or all of a folder's classes (default: the model's own)"
    )
    encoding: str = option("", ENCODING_HELP)
    part: str = option("test", "the classes to score on (default: test)", choices=("test", "val"))
    k_test: int = option(5, "ways (default: 5, or a head's own)", minimum=2, maximum=MAX_WAYS)
    n_test: int = option(1, "shots (default: 1)", minimum=1)
    q_test: int = option(5, "queries a class (default: 5, or 1 with a head)", minimum=1)
    episodes: int = option(1000, "how many to score (default: 1000)", minimum=1)
    seed: int = option(0, "fixes the episodes (default: 0)", minimum=0)
    within_alphabet: bool = option(
        False,
        "the hard protocol: 20 ways from one alphabet, no rotations, examples by one drawer "
        "and queries by another",
    )
    dirichlet: float = option(
        0.0,
        "share an episode's queries out unequally, by a Dirichlet of this concentration, "
        "such as 2 (default: 0, equally)",
        minimum=0,
        maximum=1e6,
    )
    protocol: str = option(
        "episodes",
        "episodes of fixed ways and shots (the default); varying ones, as in Meta-Dataset; or "
        "all-classes, with examples from a data set's train part, and its test part as queries",
        choices=("episodes", "varying", "all-classes"),
    )

    @property
    def shape(self) -> EpisodeShape:
        return EpisodeShape(self.n_test, self.k_test, self.q_test)


def head_ways(method: str, options: Any) -> int | None:
    """How many classes the method's head tells apart, if that is fixed."""
    name = METHODS[method].build.ways_option
    return getattr(options, name) if name else None


def head_defaults(ways: int | None) -> dict[str, Any]:
    """Such a head is tested at that many ways, with one query a class as in MAML's paper."""
    return {"k_test": ways, "q_test": 1} if ways else {}


def describe_score(score: Mapping[str, Any]) -> str:
    """The accuracy with its interval, and the whole protocol."""
    text = _describe(score, f"+/- {score['ci95']:.2%} (95% interval)")
    if score["transductive"] and "inductive_accuracy" in score:
        text += (
            f"\nInductive, as `predict` answers: {score['inductive_accuracy']:.2%} "
            f"+/- {score['inductive_ci95']:.2%}"
        )
    return text


def describe_seeds(summary: Mapping[str, Any]) -> str:
    """A line for each seed, then their mean with the deviation between them, and the protocol."""
    lines = [
        f"Seed {run['seed']}: {run['accuracy']:.2%} +/- {run['ci95']:.2%} (95% interval)"
        for run in summary["runs"]
    ]
    spread = f"(mean of {len(lines)} seeds; standard deviation {summary['deviation']:.2%})"
    return "\n".join([*lines, _describe(summary, spread)])


def protocol_words(score: Mapping[str, Any]) -> list[str]:
    """All that fixes the episodes, but for their ways and shots."""
    place = [score["dataset"], f"{score['split']} split", f"{score['part']} classes"]
    if score["dataset"] == "all_runs":
        return ["Lake's fixed runs"]
    count = f"{score['episodes']} episode{'' if score['episodes'] == 1 else 's'}"
    if score.get("protocol") == "varying":
        return [*place, count, f"seed {score['seed']}"]
    if score.get("protocol") == "all-classes":
        queries = f"all {score['queries']} test images"
        return [
            score["dataset"],
            queries,
            count.replace("episode", "draw"),
            f"seed {score['seed']}",
        ]
    queries = f"{score['queries']} {'query' if score['queries'] == 1 else 'queries'} a class"
    if score.get("dirichlet"):
        queries += f" on average (Dirichlet {score['dirichlet']:g})"
    return [
        *place,
        *(["within one alphabet"] if score["within_alphabet"] else []),
        queries,
        count,
        f"seed {score['seed']}",
    ]


def task_words(score: Mapping[str, Any]) -> str:
    if score.get("protocol") == "varying":
        return "Varying-way varying-shot"
    return f"{score['ways']}-way {score['shots']}-shot"


def short_name(dataset: str, among: Iterable[str]) -> str:
    """Only the folders that tell it from the others, since a paper should not print the rest."""
    own = PurePath(dataset).parts
    others = {PurePath(each).parts for each in among} - {own}
    depth = 1
    while any(each[-depth:] == own[-depth:] for each in others):
        depth += 1
    return PurePath(*own[-depth:]).as_posix()


def column_words(score: Mapping[str, Any], datasets: Iterable[str]) -> str:
    shots = f" {score['shots']}-shot" if score["shots"] else ""
    return short_name(score["dataset"], datasets) + shots


def _describe(score: Mapping[str, Any], spread: str) -> str:
    protocol = protocol_words(score)
    if score["dataset"] == "all_runs":
        trials = score["episodes"] * score["ways"]
        protocol.append(f"{round(trials * (1 - score['accuracy']))} wrong of {trials} trials")
    protocol.append("transductive" if score["transductive"] else "inductive")
    return (
        f"{task_words(score)} accuracy: {score['accuracy']:.2%} "
        f"{spread}\nProtocol: {', '.join(protocol)}"
    )
