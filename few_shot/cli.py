"""What the commands share: flags made from options, plugins, and errors without tracebacks."""

import argparse
import atexit
import dataclasses
import gc
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from itertools import pairwise
from pathlib import Path
from typing import Any, get_type_hints

from few_shot.core.registry import Registry
from few_shot.errors import FewShotError
from few_shot.options import ENCODING_HELP, Unparsed, flag_name, names_in

_OUT_OF_MEMORY = (
    "error: Out of memory. Use fewer or smaller images at a time, or a smaller backbone. "
    "In training, --shards splits the episodes of a step."
)


class Parser(argparse.ArgumentParser):
    """Flags that it does not know go to `own`, to be read once the method is known."""

    def __init__(self, verb: str, description: str | None, argv: Sequence[str] | None) -> None:
        super().__init__(
            f"few-shot {verb}", None, description, allow_abbrev=False, conflict_handler="resolve"
        )
        self.words = own_command_line() if argv is None else list(argv)
        self._choices: list[Registry] = []
        self.add_argument(
            "--plugin",
            metavar="FILE",
            action="append",
            help="a Python file or module that registers methods or backbones; may be repeated",
        )

    def add_options(self, title: str, options: Any) -> None:
        """A flag for each field. One that is not given is absent from the parsed arguments."""
        group = self.add_argument_group(title)
        for field in dataclasses.fields(options):
            kind, about = get_type_hints(options)[field.name], field.metadata
            form: dict[str, Any] = {"type": kind, "choices": about.get("choices")}
            if kind is bool:  # `--fce` alone means True; the reference's `--fce False` works too.
                form = {"type": _boolean, "nargs": "?", "const": True, "metavar": "True|False"}
            elif not form["choices"]:
                form["metavar"] = {int: "N", float: "X"}.get(kind, "NAME")
            flags = [flag_name(field.name), *about.get("aliases", ())]
            if about.get("flag", True) and flags[0] not in self._option_string_actions:
                help = about.get("help", f"default: {field.default}").replace("%", "%%")
                group.add_argument(*flags, default=argparse.SUPPRESS, help=help, **form)

    def add_choice(self, registry: Registry, help: str) -> None:
        """`--method` or `--backbone`."""
        flag = f"--{registry.kind}"
        help = f"{help}: %(choices)s. `{flag} NAME --help` lists its own flags"
        takes_paths = registry.kind == "backbone"
        help = help.replace("%(choices)s", ", ".join(registry) + ", or hf:OWNER/NAME" * takes_paths)
        self.add_argument(
            flag, metavar="NAME", choices=None if takes_paths else registry, help=help
        )
        self._choices.append(registry)

    def parse(self) -> argparse.Namespace:
        for plugin in self._values_of("--plugin"):
            load_plugin(plugin)
        for registry in self._choices:
            for part in () if self.words else registry.at_hand():  # The usage then shows them all.
                self.add_options(f"--{registry.kind} {part.name}", part.options)
            named = (x for x in self._values_of(f"--{registry.kind}") if not os.path.exists(x))  # noqa: PTH110
            for name in map(registry.name_of, named):
                if {"-h", "--help"} & set(self.words):
                    self.add_options(f"--{registry.kind} {name}", registry[name].options)
        flags = {word.partition("=")[0] for word in self._flag_words()}
        self._refuse_repeats(flags)
        unknown = flags.difference(self._option_string_actions) if self._choices else ()
        form: dict[str, Any] = {"nargs": "?", "const": Unparsed("True"), "help": argparse.SUPPRESS}
        own = [
            self.add_argument(flag, type=Unparsed, default=argparse.SUPPRESS, **form).dest
            for flag in sorted(unknown)
            if re.fullmatch(r"--[a-zA-Z][a-zA-Z\d-]*", flag)
        ]
        values = vars(self.parse_intermixed_args(self.words))
        given = {name: values.pop(name) for name in dict.fromkeys(own)}
        return argparse.Namespace(**values, own=given)

    def _refuse_repeats(self, flags: set[str]) -> None:
        """A number may override an earlier one. A second set of images would be lost unnoticed."""
        for flag in flags.intersection(self._option_string_actions):
            action = self._option_string_actions[flag]
            is_text = action.type in (None, str, Path) and action.nargs is None
            if is_text and type(action) is argparse._StoreAction and not action.choices:
                first, *others = dict.fromkeys(self._values_of(flag) or [""])
                if others:
                    raise FewShotError(
                        f"{flag} takes one value, and has {first} and {others[0]}. Give one."
                    )

    def _flag_words(self) -> list[str]:
        return self.words[: self.words.index("--")] if "--" in self.words else self.words

    def _values_of(self, flag: str) -> list[str]:
        words = self._flag_words()
        spaced = [value for word, value in pairwise(words) if word == flag]
        joined = [word.partition("=")[2] for word in words if word.startswith(flag + "=")]
        return [value for value in spaced + joined if not value.startswith("-")]


def own_command_line() -> list[str]:
    """The words of a process that is ours, and may therefore end without tidying its memory.

    Taking Paddle's and Numba's objects apart would be a sixth of a short command's time.
    """
    atexit.register(gc.freeze)
    atexit.register(gc.collect)  # This runs first, so that a plug-in's open files are closed.
    return sys.argv[1:]


def load_plugin(plugin: str) -> None:
    """A fault in the plugin's own code keeps its traceback, which its author needs."""
    path = Path(plugin).resolve()
    is_file = path.is_file() and path.suffix == ".py"
    sys.path.append(str(path.parent if is_file else Path.cwd()))  # It may import its neighbours.
    name, spec = re.sub(r"\W", "_", f"_plugin_{path.stem}"), None
    with suppress(ImportError, ValueError):
        spec = spec_from_file_location(name, path) if is_file else find_spec(plugin)
    if not spec or not spec.loader:
        raise FewShotError(
            f"--plugin {plugin} is neither a .py file nor a module that can be imported. "
            "Check its path, or install its package."
        )
    if is_file or plugin not in sys.modules:
        sys.modules[spec.name] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


def add_encoding_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", metavar="NAME", help=ENCODING_HELP)


def given_options(arguments: argparse.Namespace, classes: Iterable[type]) -> dict[str, Any]:
    """The flags of `classes` that the user gave."""
    names = {name for options in classes for name in names_in(options)}
    return {
        name: x for name, x in vars(arguments).items() if name in names - {"own"} and x is not None
    }


def run(parser: Parser, command: Callable[[argparse.Namespace], int | None]) -> int:
    """Run `command`, with the package's log on standard error, and return the exit status."""
    log, handler = logging.getLogger("few_shot"), logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # Paddle gives the root logger a handler of its own.
    try:
        with flushed_output():
            return command(parser.parse()) or 0
    except BrokenPipeError:
        return 141  # As a shell reports a program that its reader's leaving has stopped.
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


@contextmanager
def flushed_output() -> Iterator[None]:
    """Output that nobody reads any more, as after `| head`, is dropped without a traceback."""
    try:
        yield
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError as error:
                # Or Python would fail again when it flushes at exit.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
                if not isinstance(error, BrokenPipeError):
                    raise FewShotError(
                        f"Cannot print the result: {error.strerror}. Check where the output goes."
                    ) from error


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"write True or False, not {text!r}")
    return text.lower() == "true"
