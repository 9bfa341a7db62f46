"""The manual's pages, and the code on them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "pretrained/README.md"])


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def code_on(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL)


def run_python_on(page):
    """Returns the names that it defined."""
    names = {}
    exec("\n".join(code_on(page, "python")), names)
    return names
