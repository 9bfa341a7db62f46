"""A score in words."""

from collections.abc import Mapping
from typing import Any


def describe_score(score: Mapping[str, Any]) -> str:
    """Two lines: the accuracy with its interval, and the whole protocol."""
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
        f"+/- {score['ci95']:.2%} (95% interval)\nProtocol: {', '.join(protocol)}"
    )
