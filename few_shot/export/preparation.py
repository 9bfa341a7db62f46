"""The package's own code for preparing images, written beside a graph."""

import re
from pathlib import Path

import few_shot
from few_shot.storage import write_atomically

FOLDER = "few_shot_images"

_START = '''"""Prepares images for the graphs beside this folder. `few-shot export` wrote it.

It needs NumPy and Pillow, and SciPy for a graph that tidies drawings.
"""

from .preparing import ImageSettings, prepare_image


def prepare(source, images):
    """A path, a binary file, a Pillow image or an RGB array as float32 [C,H,W].

    `images` is that entry of the graph's card. A bad image raises ValueError.
    """
    return prepare_image(source, ImageSettings.from_card(images), images["invert"])
'''


def write_preparation(beside: Path) -> Path:
    """A later release's code serves the cards of earlier ones too, so graphs can share it."""
    package, folder = Path(few_shot.__file__).parent, beside / FOLDER
    sources = {x.relative_to(package / "images"): x for x in (package / "images").rglob("*.py")}
    for name, source in (sources | {Path("errors.py"): package / "errors.py"}).items():
        text = _START if name == Path("__init__.py") else source.read_text("utf-8")
        text = re.sub(r"from few_shot\.(images\.)?", "from " + "." * len(name.parts), text)
        write_atomically(folder / name, text.encode())
    return folder
