"""Drawings as photographs: other paper, light, ink, pen, margin, tilt and JPEG."""

import io
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from few_shot.datasets.omniglot_runs import NAME, RUNS, runs_path

KINDS = ("plain", "ruled", "grid", "table", "chalk", "scan", "canvas")

_INKS = [(20, 20, 25), (25, 45, 150), (170, 30, 35), (20, 105, 60), (105, 105, 110), (95, 40, 130)]
_PAPERS = [(250, 250, 248), (240, 232, 205), (205, 205, 205), (250, 235, 130), (195, 160, 115)]
_BOARDS = [(25, 28, 28), (35, 75, 55), (40, 55, 100)]
_RULES = [(160, 190, 230), (170, 170, 170), (110, 140, 200), (90, 90, 90)]


def photograph(drawing: Image.Image, rng: np.random.Generator, kind: str) -> bytes:
    """A dark drawing on white, as a file of one of the `KINDS`."""
    short = int(rng.integers(240, 640))
    width, height = rng.permutation([short, int(short * rng.uniform(1, 1.6))]).tolist()
    size = (width, height)
    strokes = _strokes(drawing, size, rng, 0.55 if kind == "table" else 0.95)
    if kind == "canvas":
        canvas = Image.new("RGBA", size, tuple(rng.choice([0, 255], 3).tolist()))
        canvas.putalpha(strokes)
        return _saved(canvas, "PNG")
    cover = np.asarray(strokes, np.float32) / 255 * (1 - 0.3 * _clouds(size, 12, rng))
    if kind == "chalk":
        cover *= (0.2 + 1.5 * _clouds(size, short // 2, rng)).clip(0, 1)
        cover = np.maximum(cover, 0.15 * _clouds(size, 7, rng))  # what the duster left
    ink = (235, 235, 225) if kind == "chalk" else _INKS[rng.integers(len(_INKS))]
    paper = np.asarray(_paper(size, rng, kind), np.float32)
    scene = Image.fromarray((paper + cover[..., None] * (ink - paper)).astype(np.uint8))
    if kind == "table":
        scene = _on_table(scene, rng)
    if kind == "scan":
        grey = np.asarray(scene.convert("L")) + rng.normal(0, 4, (height, width))
        middle = (np.median(grey) + np.quantile(grey[cover > 0.3], 0.3)) / 2
        return _saved(Image.fromarray(grey > middle), "PNG")
    scene = scene.filter(ImageFilter.GaussianBlur(rng.uniform(0.2, 1.2)))
    lit = np.asarray(scene) * _light(size, rng)[..., None] * rng.uniform(0.88, 1, 3)
    lit += rng.normal(0, rng.uniform(1, 7), (height, width, 1))
    photo = Image.fromarray(lit.clip(0, 255).astype(np.uint8))
    return _saved(photo, "JPEG", quality=int(rng.integers(35, 95)))


def _strokes(
    drawing: Image.Image, size: tuple[int, int], rng: np.random.Generator, most: float
) -> Image.Image:
    """White on black: with another pen, tilted, and somewhere in a frame of that size."""
    side = int(min(size) * rng.uniform(0.3, most))
    soft = drawing.convert("L").resize((315, 315), Image.Resampling.BILINEAR)
    edge = rng.uniform(125, 225)  # The higher, the broader the pen.
    soft = soft.filter(ImageFilter.GaussianBlur(2.5)).point(lambda level: 255 * (level < edge))
    soft = soft.rotate(rng.normal(0, 3), Image.Resampling.BILINEAR)
    soft = soft.resize((side, int(side * rng.uniform(0.92, 1))), Image.Resampling.LANCZOS)
    left, top = (
        int((whole - side) * (0.5 + most * rng.uniform(-0.5, 0.5) * most)) for whole in size
    )
    frame = Image.new("L", size)
    frame.paste(soft, (left, top))
    return frame


def _paper(size: tuple[int, int], rng: np.random.Generator, kind: str) -> Image.Image:
    colours = _BOARDS if kind == "chalk" else _PAPERS
    paper = Image.new("RGB", size, colours[rng.integers(len(colours))])
    if kind in ("ruled", "grid"):
        x, y = np.meshgrid(*map(np.arange, size))
        gap, tilt, breadth = (
            min(size) / rng.uniform(5, 18),
            rng.normal(0, 0.07),
            rng.uniform(0.8, 1.5),
        )
        depth = 1 + rng.normal(0, 0.05) * x / size[0]  # perspective
        colour = _RULES[rng.integers(len(_RULES))]
        for across in [y + tilt * x, x - tilt * y][: 1 + (kind == "grid")]:
            line = (breadth - abs(across / depth % gap - gap / 2)).clip(0, 1)
            paper.paste(colour, mask=Image.fromarray((255 * line).astype(np.uint8)))
    pen = ImageDraw.Draw(paper)
    for place in rng.uniform(0, size, (rng.choice([0, 3, 25]), 2)):
        pen.circle(place.tolist(), rng.uniform(0.3, 1.3), (int(rng.integers(40, 160)),) * 3)
    return paper


def _on_table(sheet: Image.Image, rng: np.random.Generator) -> Image.Image:
    grain = Image.fromarray(rng.uniform(0.65, 1, (90, 6)).astype(np.float32)).resize(sheet.size)
    wood = np.asarray(grain)[..., None] * rng.uniform(0.2, 1.3) * [170, 125, 85]
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    corners = abs(corners - rng.uniform(0, 0.16, (4, 2))) * sheet.size
    outline = Image.new("L", sheet.size)
    ImageDraw.Draw(outline).polygon(corners.ravel().tolist(), 255)
    return Image.composite(sheet, Image.fromarray(wood.clip(0, 255).astype(np.uint8)), outline)


def _light(size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """[H,W]: uneven, and often with the edge of a shadow across it."""
    x, y = np.meshgrid(*(np.linspace(-1, 1, side, dtype=np.float32) for side in size))
    angle = rng.uniform(0, 2 * np.pi)
    beyond = (x * np.cos(angle) + y * np.sin(angle) - rng.uniform(-1, 2)) / rng.uniform(0.01, 0.3)
    shadow = 1 - rng.uniform(0.2, 0.5) * (1 + np.tanh(beyond)) / 2
    return rng.uniform(0.7, 1.05) * (1 - 0.35 * _clouds(size, 3, rng)) * shadow


def _clouds(size: tuple[int, int], cells: int, rng: np.random.Generator) -> np.ndarray:
    """Smooth noise [H,W] from about 0 to 1."""
    coarse = Image.fromarray(rng.random((cells, cells), np.float32))
    return np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))


def _saved(image: Image.Image, form: str, **options: int) -> bytes:
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def write_runs(data: Path, folder: Path) -> Path:
    """Lake's runs, photographed, as a folder that `few-shot eval --dataset` takes."""
    rng, out = np.random.default_rng(0), folder / NAME

    def write(archive: zipfile.ZipFile, name: str) -> str:
        kind = rng.choice(KINDS)
        photo = Path(name).with_suffix(".png" if kind in ("scan", "canvas") else ".jpg")
        (out / photo).parent.mkdir(parents=True, exist_ok=True)
        (out / photo).write_bytes(photograph(Image.open(archive.open(name)), rng, kind))
        return photo.as_posix()

    with zipfile.ZipFile(runs_path(data)) as archive:
        for run in range(1, RUNS + 1):
            labels = f"run{run:02}/class_labels.txt"
            pairs = [line.split() for line in archive.read(labels).decode().splitlines()]
            lines = [" ".join(write(archive, name) for name in pair) for pair in pairs]
            (out / labels).write_text("\n".join(lines), "utf-8")
    return out
