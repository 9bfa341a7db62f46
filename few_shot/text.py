"""File names as text. They can hold anything, even bytes of no known encoding."""

import os
import re
import sys
from collections.abc import Iterable, Sequence

_UNDECODED = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_FORMULA = re.compile("[\t\r\n]|\\s*[-=+@\uff0d\uff1d\uff0b\uff20]")  # Full-width signs too.


def as_text(name: str) -> str:
    """Valid Unicode. Bytes that the locale could not decode are read as UTF-8, or escaped."""
    if _UNDECODED.search(name):
        return os.fsencode(name).decode("utf-8", "backslashreplace")
    return name


def from_text(text: str) -> str:
    """The name that `as_text` escaped."""
    raw = re.sub(rb"\\x([89a-f][\da-f])", lambda x: bytes.fromhex(x[1].decode()), os.fsencode(text))
    return raw.decode(errors="surrogateescape")


def for_terminal(name: str, encoding: str) -> str:
    """One line, with escapes for control characters and for whatever `encoding` lacks."""
    line = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], as_text(name))
    return line.encode(encoding, "backslashreplace").decode(encoding)


def for_spreadsheet(name: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads."""
    text = as_text(name)
    return "'" + text if _FORMULA.match(text) else text


def from_spreadsheet(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def text_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lined up for this terminal."""
    from tabulate import tabulate

    encoding = sys.stdout.encoding or "utf-8"
    cells = [[for_terminal(str(cell), encoding) for cell in row] for row in rows]
    return tabulate(cells, header, "plain", disable_numparse=True)
