"""What the commands share: flags made from options, and errors without tracebacks."""

import argparse
import dataclasses
import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, get_type_hints

from few_shot.errors import FewShotError
from few_shot.options import Options, flag_name

_OUT_OF_MEMORY = (
    "error: Out of memory. Use fewer or smaller images at a time, or a smaller backbone. "
    "In training, --shards splits the episodes of a step."
)


def new_parser(verb: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(f"few-shot {verb}", description=description, allow_abbrev=False)


def add_option_flags(
    parser: argparse.ArgumentParser, title: str, classes: Iterable[type[Options]]
) -> None:
    """One flag for each field. A flag that is not given is absent from the parsed arguments."""
    group = parser.add_argument_group(title)
    fields = {
        field.name: (field, get_type_hints(options)[field.name])
        for options in classes
        for field in dataclasses.fields(options)
    }
    for name, (field, kind) in fields.items():
        # `--fce` alone means True; the reference's `--fce False` works too.
        form: dict[str, Any] = (
            {"type": _boolean, "nargs": "?", "const": True, "metavar": "True|False"}
            if kind is bool
            else {"type": kind, "choices": field.metadata["choices"]}
        )
        if kind is not bool and not form["choices"]:
            form["metavar"] = {int: "N", float: "X"}.get(kind, "NAME")
        flags = [flag_name(name), *field.metadata["aliases"]]
        group.add_argument(*flags, default=argparse.SUPPRESS, help=field.metadata["help"], **form)


def given_options(
    arguments: argparse.Namespace, classes: Iterable[type[Options]]
) -> dict[str, Any]:
    """The flags of `classes` that the user gave."""
    names = {name for options in classes for name in options.names()}
    return {name: value for name, value in vars(arguments).items() if name in names}


def run(
    parser: argparse.ArgumentParser,
    command: Callable[[argparse.Namespace], int | None],
    argv: Sequence[str] | None,
) -> int:
    """Run `command`, with the package's log on standard error, and return the exit status."""
    arguments = parser.parse_intermixed_args(argv)
    log, handler = logging.getLogger("few_shot"), logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # Paddle gives the root logger a handler of its own.
    try:
        return command(arguments) or 0
    except FewShotError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except MemoryError:  # Paddle raises it for a GPU's memory too.
        print(_OUT_OF_MEMORY, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
        log.propagate = True


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"write True or False, not {text!r}")
    return text.lower() == "true"
