"""A score in words."""

from collections.abc import Mapping
from typing import Any


def describe_score(score: Mapping[str, Any]) -> str:
    """Two lines: the accuracy with its interval, and the whole protocol."""
    return _describe(score, f"+/- {score['ci95']:.2%} (95% interval)")


def describe_seeds(summary: Mapping[str, Any]) -> str:
    """A line for each seed, then their mean with the deviation between them, and the protocol."""
    lines = [
        f"Seed {run['seed']}: {run['accuracy']:.2%} +/- {run['ci95']:.2%} (95% interval)"
        for run in summary["runs"]
    ]
    spread = f"(mean of {len(lines)} seeds; standard deviation {summary['deviation']:.2%})"
    return "\n".join([*lines, _describe(summary, spread)])


def _describe(score: Mapping[str, Any], spread: str) -> str:
    protocol = [
        score["dataset"],
        f"{score['split']} split",
        f"{score['part']} classes",
        *(["within one alphabet"] if score["within_alphabet"] else []),
        f"{score['queries']} {'query' if score['queries'] == 1 else 'queries'} a class",
        f"{score['episodes']} episode{'' if score['episodes'] == 1 else 's'}",
        f"seed {score['seed']}",
        "transductive" if score["transductive"] else "inductive",
    ]
    return (
        f"{score['ways']}-way {score['shots']}-shot accuracy: {score['accuracy']:.2%} "
        f"{spread}\nProtocol: {', '.join(protocol)}"
    )
