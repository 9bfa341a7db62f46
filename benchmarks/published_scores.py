"""Recompute the table of scores in docs/results.md. It needs Omniglot."""

import argparse
import hashlib
from collections.abc import Iterator

import numpy as np
import paddle

from few_shot.checkpoints import Model, load_model
from few_shot.eval import evaluate_model

MODELS = [
    "drawings",
    "maml-omniglot",
    "matching-fce-omniglot",
    "matching-omniglot",
    "omniglot-best",
    "omniglot-best-vinyals",
    "proto-omniglot",
]
PROTOCOLS = {
    "5-way 1-shot": {"k_test": 5, "n_test": 1},
    "5-way 5-shot": {"k_test": 5, "n_test": 5},
    "20-way 1-shot": {"k_test": 20, "n_test": 1},
    "20-way 5-shot": {"k_test": 20, "n_test": 5},
    "Within an alphabet": {"within_alphabet": True, "k_test": 20},
}


def remember_features(encoder: paddle.nn.Layer) -> None:
    """Embed each picture once for all protocols. One image's turned view is another image, too."""
    embed, known = encoder.forward, {}

    def forward(images: paddle.Tensor) -> paddle.Tensor:
        pictures = images.numpy()
        keys = [hashlib.sha1(picture.tobytes()).digest() for picture in pictures]
        if new := {key: row for row, key in enumerate(keys) if key not in known}:
            features = embed(paddle.to_tensor(pictures[list(new.values())])).numpy()
            known.update(zip(new, features, strict=True))
        return paddle.to_tensor(np.stack([known[key] for key in keys]))

    encoder.forward = forward


def row(title: str, model: Model, **settings: object) -> str:
    cells = []
    for protocol in PROTOCOLS.values():
        if protocol["k_test"] > getattr(model.card.options, "k", protocol["k_test"]):
            cells.append("")
            continue
        score = evaluate_model(model, **protocol, **settings)
        cells.append(f"{100 * score['accuracy']:.2f} ± {100 * score['ci95']:.2f}")
    return f"| {title} | {model.card.split} | {' | '.join(cells)} |"


def rows(name: str, **settings: object) -> Iterator[str]:
    model = load_model(name)
    if model.learner.transductive:
        yield row(f"`{name}`, transductive", model, **settings)
        yield row(f"`{name}`, inductive", load_model(name, inductive=True), **settings)
    else:
        remember_features(model.learner.encoder)
        yield row(f"`{name}`", model, **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--part", choices=("test", "val"), default="test")
    arguments = parser.parse_args()
    print(f"| Model | Split | {' | '.join(PROTOCOLS)} |\n|{'---|' * (2 + len(PROTOCOLS))}")
    for name in arguments.models:
        for line in rows(name, episodes=arguments.episodes, part=arguments.part):
            print(line, flush=True)


if __name__ == "__main__":
    main()
