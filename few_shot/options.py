"""Typed options. One dataclass gives the flags, the defaults, the checks and the card's entry."""

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any, TypeVar, get_type_hints

from few_shot.errors import FewShotError

OptionsT = TypeVar("OptionsT")

KINDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}

# Of the flags that are options in training, and plain arguments elsewhere.
ENCODING_HELP = "of tables, and of the names in a zip, if not UTF-8; such as gbk"
TIDY_HELP = "find the drawing in each photo or scan, crop to it, and redraw it with one pen"
PRECISIONS = ("float32", "int8")
BIT_DEPTH_HELP = "how many bits of a 16-bit image are in use, such as 12"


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


class Unparsed(str):
    """A flag's value, before it is known whose flag it is, and so of what type."""

    def read_as(self, kind: type) -> Any:
        """Text that is no such value stays text, for the check to refuse."""
        try:
            return {"true": True, "false": False}[self.lower()] if kind is bool else kind(self)
        except (KeyError, ValueError):
            return str(self)


@dataclasses.dataclass(frozen=True)
class Options:
    """Base of the frozen dataclasses that check their fields whenever they are made."""

    def __post_init__(self) -> None:
        _check(self)

    @classmethod
    def pick(cls: type[OptionsT], values: Mapping[str, Any]) -> OptionsT:
        return pick(cls, values)


def names_in(options: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(options)]


def pick(options: type[OptionsT], values: Mapping[str, Any]) -> OptionsT:
    """Any dataclass, made from those of `values` that are its fields, and checked."""
    kinds, own = get_type_hints(options), {n: values[n] for n in names_in(options) if n in values}
    typed = {n: x.read_as(kinds[n]) if isinstance(x, Unparsed) else x for n, x in own.items()}
    _check(picked := options(**typed))
    return picked


def _check(options: Any) -> None:
    kinds = get_type_hints(type(options))
    for field in dataclasses.fields(options):
        value = getattr(options, field.name)
        if wanted := _unmet(value, kinds[field.name], field.metadata):
            raise FewShotError(f"{flag_name(field.name)} must be {wanted}, not {value!r}.")


def _unmet(value: Any, kind: type, limits: Mapping[str, Any]) -> str | None:
    """What `value` should have been, or None if it is fine."""
    if type(value) is not kind and not (kind is float and type(value) is int):
        return KINDS.get(kind, kind.__name__)
    # `math.isfinite` raises on a whole number that is too large for a float.
    if isinstance(value, int | float) and kind is float and not abs(value) <= sys.float_info.max:
        return "finite"
    if limits.get("choices") and value not in limits["choices"]:
        return "one of " + ", ".join(map(str, limits["choices"]))
    if limits.get("minimum") is not None and value < limits["minimum"]:
        return f"at least {limits['minimum']}"
    if limits.get("maximum") is not None and value > limits["maximum"]:
        return f"at most {limits['maximum']}"
    return None
