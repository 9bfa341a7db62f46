"""What the methods' recipes share. A recipe holds defaults for the flags of `few-shot train`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

Recipe = Mapping[str, Any]

RECIPE_NAMES = ("reference", "tuned")

# As the reference trains its ProtoNet.
MANY_WAYS: Recipe = {
    "k_train": 60,
    "q_train": 5,
    "epochs": 40,
    "schedule": "step",
    "halve_after": 20,
}
TUNED: Recipe = {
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
TUNED_COSINE: Recipe = {**TUNED, "distance": "cosine", "temperature": 0.08, "learn_scale": True}
# Summed over a photo's many features, squared distances saturate the softmax from the start.
COOLED: Recipe = {"temperature": 32.0}

_NOT_FOR_PHOTOS = {"distortion": 0.0, "mirrors": False, "alphabet_ways": 0}
_MOST_PHOTO_WAYS = 20
# Small steps, which a large pretrained backbone can survive.
_FINE_TUNING = {"optimiser": "adam", "lr": 2e-5, "k_train": 5, "q_train": 3}


class Occasion(NamedTuple):
    """What a run's defaults may depend on."""

    recipe: str
    given: Mapping[str, Any]
    photos: bool = False
    fine_tuning: bool = False
    dataset: str = ""

    def suited(self, recipe: Recipe) -> dict[str, Any]:
        """For photos, without the parts for drawings, and with episodes that cost less."""
        values = dict(recipe)
        if self.dataset == "miniImageNet" and MANY_WAYS.items() <= recipe.items():
            values["augment"] = False  # As in the reference.
        if self.photos:
            values |= _NOT_FOR_PHOTOS
            if "k_train" in values:
                values["k_train"] = min(values["k_train"], _MOST_PHOTO_WAYS)
        return values | (_FINE_TUNING if self.fine_tuning else {})
