"""Recipes: for each method, defaults for the training settings and for its own options.

What a recipe leaves out has its dataclass's default, and a flag overrides both.
"""

from dataclasses import dataclass, field
from typing import Any

from few_shot.errors import FewShotError

MANY_WAYS = 20


@dataclass(frozen=True)
class Recipe:
    """`with_many_ways` applies on top of `values` when a head has MANY_WAYS classes or more."""

    values: dict[str, Any]
    with_many_ways: dict[str, Any] = field(default_factory=dict)


_TUNED_METRIC = {
    "distance": "cosine",
    "temperature": 0.08,
    "learn_scale": True,
    "k_train": 120,
    "q_train": 2,
    "take_turns": True,
    "distortion": 1.0,
    "mirrors": True,
    "alphabet_ways": 10,
    "lr": 4e-3,
    "weight_decay": 0.05,
    "schedule": "cosine",
    "epochs": 30,
    "episodes_per_epoch": 200,
    "val_episodes": 2000,
}

RECIPES: dict[str, dict[str, Recipe]] = {
    "reference": {
        "proto": Recipe(
            {
                "distance": "l2",
                "k_train": 60,
                "q_train": 5,
                "epochs": 40,
                "schedule": "step",
                "halve_after": 20,
            }
        ),
        "matching": Recipe(
            {
                "distance": "cosine",
                "k_train": 5,
                "q_train": 15,
                "epochs": 100,
                "schedule": "accuracy-plateau",
                "halve_after": 20,
                "clip_norm": 1.0,
            }
        ),
        "maml": Recipe(
            {
                "order": 1,
                "inner_lr": 0.4,
                "inner_train_steps": 1,
                "inner_val_steps": 3,
                "meta_batch_size": 32,
                "q_train": 1,
                "q_val": 1,
                "epochs": 50,
                "schedule": "loss-plateau",
                "halve_after": 10,
                "val_episodes": 320,
            },
            with_many_ways={
                "inner_lr": 0.1,
                "inner_train_steps": 5,
                "inner_val_steps": 5,
                "meta_batch_size": 16,
                "val_episodes": 160,
            },
        ),
    },
    "tuned": {
        "proto": Recipe(_TUNED_METRIC),
        "matching": Recipe(_TUNED_METRIC),
        "maml": Recipe(
            {
                "order": 2,
                "inner_train_steps": 2,
                "inner_val_steps": 2,
                "learn_inner_lr": True,
                "step_losses": True,
                "meta_batch_size": 16,
                "q_train": 1,
                "q_val": 1,
                "distortion": 1.0,
                "mirrors": True,
                "alphabet_ways": 3,
                "lr": 2e-3,
                "schedule": "cosine",
                "epochs": 10,
                "episodes_per_epoch": 200,
                "val_episodes": 2000,
            }
        ),
    },
}

# Methods that the reference lacks train as its ProtoNet does, or as an ordinary classifier.
_AS_PROTONET = {"k_train": 60, "q_train": 5, "epochs": 40, "schedule": "step", "halve_after": 20}
_AS_CLASSIFIER = {
    "k_train": 32,
    "q_train": 1,
    "optimiser": "sgd",
    "lr": 0.1,
    "weight_decay": 5e-4,
    "schedule": "cosine",
    "epochs": 40,
    "val_episodes": 200,
}
_TUNED_EPISODES = {
    name: value
    for name, value in _TUNED_METRIC.items()
    if name not in ("distance", "temperature", "learn_scale")
}
RECIPES["reference"] |= {
    "baseline": Recipe(_AS_CLASSIFIER),
    "mahalanobis": Recipe(_AS_PROTONET),
    "fedsnet": Recipe(_AS_PROTONET),
}
RECIPES["tuned"] |= {
    "baseline": Recipe(_AS_CLASSIFIER | {"distortion": 1.0, "mirrors": True, "epochs": 100}),
    "mahalanobis": Recipe(_TUNED_EPISODES),
    "fedsnet": Recipe(_TUNED_EPISODES),
}

# FEDSNet's two views are scaled to about 1, which is too little for logits.
FOR_TWO_VIEWS = {"temperature": 0.05, "learn_scale": True}

_NOT_FOR_PHOTOS = {"distortion": 0.0, "mirrors": False, "alphabet_ways": 0}
_MOST_PHOTO_WAYS = 20


def for_photos(values: dict[str, Any], squared_distances: bool) -> dict[str, Any]:
    """A recipe's `values` without its parts for drawings, and with episodes that cost less."""
    # Summed over a photo's many features, squared distances saturate the softmax from the start.
    cooled = {"temperature": 32.0} if squared_distances else {}
    ways = {"k_train": min(values["k_train"], _MOST_PHOTO_WAYS)} if "k_train" in values else {}
    return cooled | values | _NOT_FOR_PHOTOS | ways


def for_fine_tuning(values: dict[str, Any]) -> dict[str, Any]:
    """A recipe's `values` with small steps, which a large pretrained backbone can survive."""
    tasks = {"meta_batch_size": 2, "inner_lr": 0.01} if "meta_batch_size" in values else {}
    return values | {"optimiser": "adam", "lr": 2e-5, "k_train": 5, "q_train": 3} | tasks


def recipe_values(recipe: str, method: str, head_ways: int | None) -> dict[str, Any]:
    """The defaults that `recipe` gives `method`. A method that it does not list gets none."""
    if recipe not in RECIPES:
        raise FewShotError(f"--recipe must be one of {', '.join(RECIPES)}, not {recipe!r}.")
    entry = RECIPES[recipe].get(method, Recipe({}))
    return entry.values | (entry.with_many_ways if (head_ways or 0) >= MANY_WAYS else {})
