"""File names as text. They can hold anything, even bytes of no known encoding."""

import os
import re
import unicodedata

_UNDECODED = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_FORMULA = re.compile("[\t\r\n]|\\s*[-=+@\uff0d\uff1d\uff0b\uff20]")  # Full-width signs too.


def as_text(name: str) -> str:
    """Valid Unicode. Bytes that the locale could not decode are read as UTF-8, or escaped."""
    if _UNDECODED.search(name):
        return os.fsencode(name).decode("utf-8", "backslashreplace")
    return name


def for_terminal(name: str, encoding: str) -> str:
    """One line, with escapes for control characters and for whatever `encoding` lacks."""
    line = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], as_text(name))
    return line.encode(encoding, "backslashreplace").decode(encoding)


def for_spreadsheet(name: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads."""
    text = as_text(name)
    return "'" + text if _FORMULA.match(text) else text


def display_width(text: str) -> int:
    """The columns that `text` takes on a terminal."""
    visible = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)
