"""The public names and flags, as they are now."""

import importlib
import inspect
import io
from contextlib import redirect_stderr, suppress
from pathlib import Path
from unittest import mock

import few_shot
from few_shot import cli
from few_shot.core.registry import BACKBONES


def public_modules():
    """A module is public if it has `__all__`. Only the package's top two levels may."""
    root = Path(few_shot.__file__).parent
    for file in sorted([*root.glob("*.py"), *root.glob("*/__init__.py")]):
        if "__all__ = " in file.read_text("utf-8"):
            parts = file.relative_to(root.parent).with_suffix("").parts
            yield importlib.import_module(".".join(parts).removesuffix(".__init__"))


def public_names():
    return {
        f"{module.__name__}.{name}"
        for module in public_modules()
        for name in module.__all__
        if not inspect.ismodule(getattr(module, name))
    }


def signature_of(thing):
    """Without annotations, and without the `self` of a method."""
    if inspect.isclass(thing) and thing.__init__ is not object.__init__:
        thing = thing.__init__  # Paddle's layers would give the signature of `__call__`.
    parameters = inspect.signature(thing).parameters.values()
    return inspect.Signature(
        [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    )


def flags_of(verb):
    """Each flag, and each `flag=choice`."""
    with mock.patch.object(cli, "run", lambda parser, *rest: parser):
        parser = importlib.import_module(f"few_shot.{verb}.__main__").main([])
    with redirect_stderr(io.StringIO()), suppress(SystemExit):
        parser.parse()  # With no words, this adds every method's flags.
    backbones = {f"--backbone={name}" for name in BACKBONES}  # It takes a path too.
    return backbones | {
        flag + choice
        for action in parser._actions
        for flag in action.option_strings
        for choice in ["", *(f"={each}" for each in action.choices or ())]
    }
