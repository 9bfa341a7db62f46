"""What earlier formats of a model file hold, as the present format would hold it."""

from typing import Any

from few_shot.core.registry import BACKBONES
from few_shot.options import names_in

_CONV4_OPTIONS = ("width", "norm")  # Before format 3, every backbone had them.


def migrated_card(card: dict[str, Any], version: int) -> dict[str, Any]:
    if version >= 3:
        return card
    backbone, images = {**card["backbone"]}, {"bit_depth": 16, **card["images"]}
    if backbone.get("backbone", "conv4") != "conv4":
        backbone = {name: x for name, x in backbone.items() if name not in _CONV4_OPTIONS}
    # Only a model that learnt from users' files can have learnt from the old way of reading them.
    if card.get("class_split") or (card["dataset"], images["style"]) == ("miniImageNet", "photo"):
        images["version"] = 1
    elif images["bit_depth"] == 16:
        images["bit_depth"] = None
    notes = card["notes"]
    if isinstance(notes, dict) and isinstance(notes.get("run"), dict):
        notes = notes | {"run": _migrated_run(notes["run"])}
    if card.get("precision") == "bfloat16":  # As any CPU without it did.
        card = card | {"precision": "float32"}
    return card | {"backbone": backbone, "images": images, "notes": notes}


def _migrated_run(run: dict[str, Any]) -> dict[str, Any]:
    settings = run["settings"]
    own = names_in(BACKBONES[settings.get("backbone", "conv4")].options)
    kept = {name: x for name, x in settings.items() if name in own or name not in _CONV4_OPTIONS}
    # Tidying now keeps marks that it erased, so the same files would seem to have changed.
    return run | {"settings": kept, "data": {} if settings.get("tidy") else run["data"]}
