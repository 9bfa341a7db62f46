"""The card in a model file's header: all that is needed, beside the weights, to use the model."""

from dataclasses import asdict, dataclass, field
from typing import Any

from few_shot.datasets.class_split import ClassSplit
from few_shot.datasets.images import ImageSettings
from few_shot.errors import FewShotError
from few_shot.methods import METHODS, BackboneOptions
from few_shot.options import Options

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Card:
    method: str
    options: Options  # of the class that METHODS gives for the method
    backbone: BackboneOptions = field(default_factory=BackboneOptions)
    images: ImageSettings = field(default_factory=ImageSettings)
    dataset: str | None = None
    split: str | None = None
    trained_on: tuple[str, ...] = ()  # characters, whatever their rotation
    command: str = ""
    notes: dict[str, Any] = field(default_factory=dict)  # any JSON, such as a run's progress
    class_split: ClassSplit = field(default_factory=dict)  # of a user's data set

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT_VERSION, **asdict(self)}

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
        try:
            return cls._parse({key: value for key, value in header.items() if key != "format"})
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
        if not _is_class_split(values.get("class_split", {})):
            raise TypeError("class_split must give each part's classes and their origins")
        if values["method"] not in METHODS:
            raise ValueError(f"unknown method {values['method']!r}")
        typed = {
            "options": METHODS[values["method"]].options(**values["options"]),
            "backbone": BackboneOptions(**values["backbone"]),
            "images": ImageSettings(**values["images"]),
            "trained_on": tuple(values["trained_on"]),
        }
        return cls(**{**values, **typed})


def _is_class_split(split: Any) -> bool:
    return isinstance(split, dict) and all(
        isinstance(part, dict) and all(isinstance(origin, str) for origin in part.values())
        for part in split.values()
    )
