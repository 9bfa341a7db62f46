"""Draw metal plates, some with a flaw, to try the model `defects` on.

python examples/make_parts.py plates/
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

KINDS = ("scratch", "stain", "chip")
WIDTH, HEIGHT = 640, 400


def draw_part(seed, flaw=None):
    """A plate, and the box of its flaw or None."""
    random = np.random.default_rng(seed)
    brushed = random.normal(0, 5, (HEIGHT, WIDTH // 16, 1)).repeat(16, 1)
    metal = np.array([178, 184, 190]) + random.normal(0, 4) + brushed
    image = Image.fromarray(metal.astype(np.uint8)).filter(ImageFilter.GaussianBlur(0.8))
    shape, (dx, dy) = Image.new("L", image.size), random.integers(-12, 13, 2)
    pen = ImageDraw.Draw(shape)
    pen.rounded_rectangle((70 + dx, 70 + dy, 570 + dx, 330 + dy), 40, 255)
    for x, y, radius in (125, 200, 24), (515, 200, 24), (320, 115, 12):
        pen.ellipse((x + dx - radius, y + dy - radius, x + dx + radius, y + dy + radius), 0)
    x, y, box = int(random.integers(200, 400)), int(random.integers(165, 260)), None
    if flaw == "scratch":
        box = x, y, x + 50, y + int(random.integers(15, 35))
        ImageDraw.Draw(image).line(box, (95, 95, 100), 2)
    elif flaw == "stain":
        box, stain = (x, y, x + 34, y + 26), Image.new("L", image.size)
        ImageDraw.Draw(stain).ellipse(box, 170)
        image.paste((140, 90, 45), mask=stain.filter(ImageFilter.GaussianBlur(4)))
    elif flaw == "chip":
        box = x, 312 + dy, x + 30, 331 + dy
        pen.polygon([(x, box[3]), (x + 12, box[1]), box[2:]], 0)
    belt = Image.new("RGB", image.size, (38, 52, 46))
    scene = Image.composite(image, belt, shape.filter(ImageFilter.GaussianBlur(0.8)))
    grain = random.normal(0, 2, (HEIGHT, WIDTH, 1))
    return Image.fromarray((np.asarray(scene) + grain).clip(0, 255).astype(np.uint8)), box


def main(folder):
    flaws = {"good": [None] * 6, "parts": [None, None, None, *KINDS]}
    for start, (name, each) in zip((0, 100), flaws.items(), strict=True):
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for number, flaw in enumerate(each, 1):
            draw_part(start + number, flaw)[0].save(Path(folder, name, f"{number}.jpg"), quality=92)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "plates")
