"""What was public stays so: names, their arguments, and flags.

When a release adds to the surface, add its lines to `names.txt` and `flags.txt`.
"""

import inspect
import pkgutil
from pathlib import Path

import pytest

from tests.compatibility.surface import flags_of, public_names, signature_of

FOLDER = Path(__file__).parent
NAMES = (FOLDER / "names.txt").read_text("utf-8").splitlines()
FLAGS = [block.split() for block in (FOLDER / "flags.txt").read_text("utf-8").split("\n\n")]

_NAMED = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY


def breaks(old, new):
    """The arguments for which a call that suits the signature `old` may not suit `new`."""
    was, now = old.parameters, new.parameters
    faults = []
    for place, (name, before) in enumerate(was.items()):
        if before.kind not in _NAMED:
            kept = any(each.kind is before.kind for each in now.values())
        elif before.kind is before.KEYWORD_ONLY:
            kept = name in now and now[name].kind in _NAMED
        else:
            kept = list(now)[place : place + 1] == [name] and now[name].kind is before.kind
        faults += [name] * (not kept)
    for name, after in now.items():
        was_optional = name not in was or was[name].default is not after.empty
        faults += [name] * (after.kind in _NAMED and after.default is after.empty and was_optional)
    return faults


def parse(arguments):
    return inspect.signature(eval(f"lambda {arguments}: None"))


@pytest.mark.parametrize("line", NAMES, ids=lambda line: line.partition("(")[0])
def test_a_public_name_keeps_its_arguments(line):
    path, called, arguments = line.removesuffix(")").partition("(")
    home, _, name = path.rpartition(".")
    if home.startswith("few_shot.parity"):
        pytest.importorskip("torch")
    owner = pkgutil.resolve_name(home)
    if inspect.ismodule(owner):
        assert name in [*owner.__all__, "__version__"]
    assert hasattr(owner, name) or name in getattr(owner, "__dataclass_fields__", ())
    if called:
        assert not breaks(parse(arguments), signature_of(getattr(owner, name)))


def test_every_public_name_is_pinned():
    pytest.importorskip("torch")
    assert public_names() - {line.partition("(")[0] for line in NAMES} == set()


@pytest.mark.parametrize("pinned", FLAGS, ids=lambda pinned: pinned[0])
def test_a_command_keeps_its_flags(pinned):
    verb, *flags = pinned
    assert not set(flags) - flags_of(verb)


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("a, b=1, d=1, *, c=1, e=1, **rest", []),
        ("a=1, b=1, c=1, **rest", []),
        ("a, *, c=1, **rest", ["b"]),
        ("a, d=1, b=1, *, c=1, **rest", ["b"]),
        ("a, b, *, c=1, **rest", ["b"]),
        ("a, b=1, *, c=1, d, **rest", ["d"]),
        ("a, b=1, **rest", ["c"]),
        ("a, b=1, *, c=1", ["rest"]),
    ],
)
def test_only_a_breaking_change_is_told(new, broken):
    assert breaks(parse("a, b=1, *, c=1, **rest"), parse(new)) == broken
