"""What every page has. It has no script, and loads nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from few_shot.checkpoints.model import Model
from few_shot.report.markup import Markup, embedded_image, table, tag

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2127; background: #fff;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2rem; border-bottom: 1px solid #d8dde3 }
p, th, figcaption { color: #505a66 }
th { text-align: left; font-weight: normal; padding-right: 1.5rem; white-space: nowrap }
th, td { vertical-align: top }
.score { font-size: 1.6rem; color: inherit; margin: 0.5rem 0 }
.grid { display: grid; gap: 1rem; align-items: center;
  grid-template-columns: repeat(auto-fit, minmax(min(19rem, 100%), 1fr)) }
.chart { width: 100% }
.sample { width: 100%; max-width: 7rem; border: 1px solid #d8dde3; box-sizing: border-box }
.legend div { display: flex; gap: 0.6rem; align-items: center; margin: 0.3rem 0 }
.legend b { flex: 0 0 1.6rem; padding-left: 0.4rem; border-left: 0.8rem solid }
.legend .sample { width: 2.4rem }
.mistake { display: grid; grid-template-columns: repeat(3, 1fr); gap: 0.5rem; align-self: start;
  border: 1px solid #d8dde3; border-radius: 6px; padding: 0.7rem; max-width: 24rem }
.case { grid-template-columns: repeat(4, 1fr); max-width: none }
.case figure:first-child .sample { border: 3px solid #c2410c }
.cases { grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)) }
.maps { grid-template-columns: repeat(auto-fill, minmax(14rem, 1fr)); align-items: start }
.maps .sample { max-width: none }
.scroll { overflow-x: auto }
.numbers { border-collapse: collapse; font-variant-numeric: tabular-nums }
.numbers td, .numbers thead th { text-align: center; padding: 0.2rem 0.6rem; white-space: nowrap }
.numbers tbody tr { border-top: 1px solid #e8ebef }
.matrix thead th + th { writing-mode: vertical-rl; text-align: right; padding: 0.4rem 0.2rem }
figure { margin: 0 }
figcaption { font-size: 0.75rem; line-height: 1.3 }
figcaption b { display: block; color: #1c2127 }
"""


def document(title: str, *sections: str) -> bytes:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", content=_POLICY, **{"http-equiv": "Content-Security-Policy"}),
        tag("title", title),
        tag("style", Markup(_STYLE)),
    )
    body = tag("body", tag("h1", title), *sections)
    # A file name that is not valid Unicode becomes a class name that is not either.
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n".encode(errors="replace")


def section(title: str, note: str, *content: str) -> Markup:
    return tag("section", tag("h2", title), tag("p", note), *content)


def model_section(model: Model) -> Markup:
    card = model.card
    parts: dict[str, Any] = {
        "Method": card.options,
        "Backbone": card.backbone,
        "Images": card.images,
    }
    rows = [
        (title, ", ".join(f"{name} {value}" for name, value in asdict(part).items()))
        for title, part in parts.items()
    ]
    command = [("Made by", tag("code", card.command))] if card.command else []
    return tag("section", tag("h2", "Model"), table([*rows, *command]))


def numbers(header: Iterable[str], rows: Iterable[Sequence[str]], class_: str = "") -> Markup:
    """A row is its name, and then texts or cells."""
    head = tag("tr", *(tag("th", tag("bdi", name)) for name in header))
    body = (
        tag(
            "tr",
            tag("th", tag("bdi", name)),
            *(cell if isinstance(cell, Markup) else tag("td", cell) for cell in cells),
        )
        for name, *cells in rows
    )
    table = tag("table", tag("thead", head), tag("tbody", *body), class_=f"numbers {class_}")
    return tag("div", table, class_="scroll")


def figure(jpeg: bytes, heading: str, name: str) -> Markup:
    words = tag("figcaption", tag("b", tag("bdi", heading)), tag("bdi", name))
    return tag("figure", embedded_image(jpeg, "jpeg", name, "sample"), words)
