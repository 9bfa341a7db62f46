"""Typed options. One dataclass gives the flags, the defaults, the checks and the card's entry."""

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any, TypeVar, get_type_hints

from few_shot.errors import FewShotError

OptionsT = TypeVar("OptionsT", bound="Options")


def option(
    default: Any,
    help: str,
    *,
    choices: tuple[Any, ...] | None = None,
    minimum: float | None = None,
    maximum: float | None = None,
    aliases: tuple[str, ...] = (),
) -> Any:
    """A dataclass field of type bool, int, float or str, with its help text and range."""
    limits = {"choices": choices, "minimum": minimum, "maximum": maximum}
    return dataclasses.field(default=default, metadata={"help": help, "aliases": aliases, **limits})


def flag_name(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class Options:
    """Base of the frozen dataclasses whose fields are made by `option`."""

    def __post_init__(self) -> None:
        types = get_type_hints(type(self))
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if wanted := _unmet(value, types[field.name], field.metadata):
                raise FewShotError(f"{flag_name(field.name)} must be {wanted}, not {value!r}.")

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def pick(cls: type[OptionsT], values: Mapping[str, Any]) -> OptionsT:
        """Build from those of `values` that are fields of this class."""
        return cls(**{name: values[name] for name in cls.names() if name in values})


def _unmet(value: Any, kind: type, limits: Mapping[str, Any]) -> str | None:
    """What `value` should have been, or None if it is fine."""
    if type(value) is not kind and not (kind is float and type(value) is int):
        return {bool: "True or False", int: "a whole number", float: "a number"}.get(kind, "text")
    if kind is float and not _is_finite(value):
        return "finite"
    if limits["choices"] and value not in limits["choices"]:
        return "one of " + ", ".join(map(str, limits["choices"]))
    if limits["minimum"] is not None and value < limits["minimum"]:
        return f"at least {limits['minimum']}"
    if limits["maximum"] is not None and value > limits["maximum"]:
        return f"at most {limits['maximum']}"
    return None


def _is_finite(number: Any) -> bool:
    # `math.isfinite` raises on a whole number that is too large for a float.
    return abs(number) <= sys.float_info.max
