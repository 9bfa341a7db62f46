"""The card in a model file's header: all that is needed, beside the weights, to use the model."""

import importlib
from dataclasses import asdict, dataclass, field
from typing import Any

from few_shot.checkpoints.migrations import migrated_card
from few_shot.core.registry import BACKBONES, METHODS, BackboneOptions
from few_shot.datasets.splits import ClassSplit
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings
from few_shot.options import PRECISIONS

FORMAT_VERSION = 3
FAMILIARITY_RATES = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 0.9)


@dataclass(frozen=True)
class Card:
    method: str
    options: Any  # of the method's dataclass; None stands for its defaults
    backbone: BackboneOptions = field(default_factory=BackboneOptions)
    images: ImageSettings = field(default_factory=ImageSettings)
    dataset: str | None = None
    split: str | None = None
    trained_on: tuple[str, ...] = ()  # characters, whatever their rotation
    command: str = ""
    notes: dict[str, Any] = field(default_factory=dict)  # any JSON, such as a run's progress
    class_split: ClassSplit = field(default_factory=dict)  # of a user's data set
    encoding: str | None = None  # of that data set's tables and names
    precision: str = "float32"  # of a transformer's products in inference, where the CPU has it
    # With one example a class, the familiarity below which lie FAMILIARITY_RATES of known images.
    # A student's are to all the examples that it was made with.
    familiarity: tuple[float, ...] = ()
    centre: tuple[float, ...] = ()  # the mean direction of features, about which that is measured

    def __post_init__(self) -> None:
        method = METHODS[METHODS.name_of(self.method)]
        options = method.options() if self.options is None else self.options
        if not isinstance(self.backbone, BackboneOptions):
            sources = importlib.import_module("few_shot.checkpoints.sources")  # It imports Paddle.
            vars(self)["backbone"] = sources.backbone_of(self.backbone)
        if self.precision not in PRECISIONS:
            raise FewShotError(
                f"--precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}."
            )
        # By name, since a notebook may define the class again.
        if type(options).__name__ != method.options.__name__:
            raise FewShotError(
                f"The options of {method.name} are {method.options.__name__}, not {options!r}. "
                "Give those, or None for its defaults."
            )
        vars(self).update(method=method.name, options=options)

    def to_json(self) -> dict[str, Any]:
        """`plugins` only serves the message for a part that is missing. It is never imported."""
        plugins = METHODS.outside(self.method) | BACKBONES.outside(self.backbone.backbone)
        return {"format": FORMAT_VERSION, **asdict(self), "plugins": plugins}

    @classmethod
    def from_json(cls, header: Any, source: object) -> "Card":
        """The card that `to_json` wrote. Errors name `source`."""
        version = header.get("format") if isinstance(header, dict) else None
        if type(version) is not int or version < 1:
            raise FewShotError(
                f"{source} has no few-shot-paddle card. Give a file that `few-shot train` or "
                "`few-shot convert` wrote."
            )
        if version > FORMAT_VERSION:
            raise FewShotError(
                f"{source} has format {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade few-shot-paddle."
            )
        values = {key: value for key, value in header.items() if key not in ("format", "plugins")}
        _require_registered(header, source)
        try:
            return cls._parse(migrated_card(values, version))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = f"no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise FewShotError(
                f"The card of {source} is wrong ({cause}). If a later release wrote it, upgrade "
                "few-shot-paddle; otherwise copy the file again from its source."
            ) from error

    @classmethod
    def _parse(cls, values: dict[str, Any]) -> "Card":
        text, optional = (str,), (str, type(None))
        kinds = {"dataset": optional, "split": optional, "command": text, "notes": (dict,)}
        for name, kind in {**kinds, "trained_on": (list, tuple)}.items():
            if not isinstance(values[name], kind):
                raise TypeError(f"{name} has the wrong type")
        if not all(isinstance(name, str) for name in values["trained_on"]):
            raise TypeError("trained_on must list names")
        if not isinstance(values.get("encoding"), optional):
            raise TypeError("encoding has the wrong type")
        if not _is_class_split(values.get("class_split", {})):
            raise TypeError("class_split must give each part's classes and their origins")
        if len(levels := values.get("familiarity", ())) not in (0, len(FAMILIARITY_RATES)):
            raise ValueError(f"familiarity must have {len(FAMILIARITY_RATES)} numbers, or none")
        typed = {
            "familiarity": tuple(map(float, levels)),
            "centre": tuple(map(float, values.get("centre", ()))),
            "options": METHODS.options_for(values["method"], {**values["options"]}),
            "backbone": BackboneOptions(**values["backbone"]),
            "images": ImageSettings(**values["images"]),
            "trained_on": tuple(values["trained_on"]),
        }
        return cls(**{**values, **typed})


def _require_registered(header: dict[str, Any], source: object) -> None:
    backbone, plugins = (
        x if isinstance(x := header.get(key), dict) else {} for key in ("backbone", "plugins")
    )
    for registry, name in (METHODS, header.get("method")), (BACKBONES, backbone.get("backbone")):
        if isinstance(name, str) and name not in registry:
            missing = registry.missing(name, plugins.get(registry.kind))
            raise FewShotError(f"Cannot load {source}. {missing}")


def _is_class_split(split: Any) -> bool:
    return isinstance(split, dict) and all(
        isinstance(part, dict) and all(isinstance(origin, str) for origin in part.values())
        for part in split.values()
    )
