"""Draw the images in examples/drawings/ with the `glyphs` generator."""

from pathlib import Path

from few_shot.datasets.strokes import draw_glyph

FOLDER = Path(__file__).parent / "drawings"
CHARACTERS = {"alpha": 0, "beta": 1, "gamma": 2, "delta": 3, "epsilon": 4}

for name, character in CHARACTERS.items():
    files = FOLDER / "support" / name / "1.png", FOLDER / "queries" / f"{name}.png"
    for hand, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        draw_glyph(character, hand).save(file, optimize=True)
