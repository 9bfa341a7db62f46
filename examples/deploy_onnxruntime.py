"""Label images with an exported ONNX graph. It needs only `pip install onnxruntime pillow`.

    few-shot export MODEL --support examples/ --out classifier.onnx
    python deploy_onnxruntime.py classifier.onnx a.png b.jpg

An episode graph holds no classes, so it takes its examples here:

    few-shot export MODEL --out episode.onnx
    python deploy_onnxruntime.py episode.onnx a.png b.jpg --support examples/

A model that tidies drawings also needs a copy of few_shot/datasets/tidying.py beside this file.
"""

import argparse
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

Run = Callable[[dict[str, np.ndarray]], list[np.ndarray]]  # the outputs, in the card's order

BATCH_SIZE = 64
SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".bmp", ".tif", ".tiff", ".webp"}
SUFFIXES |= {".gif", ".pbm", ".pgm", ".ppm", ".pnm", ".avif", ".jp2", ".j2k", ".tga"}
HIDDEN = (".", "__MACOSX", "@eaDir")
TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
TURNS |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}  # by EXIF orientation


def open_graph(path: str) -> tuple[Run, dict]:
    """A function that runs the graph, and the graph's card."""
    import onnxruntime  # Here, so that the Paddle example can share the rest of this file.

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    card = {key: json.loads(value) for key, value in metadata.items()}
    return lambda inputs: session.run(None, inputs), card


def prepare(path: str | Path, settings: dict) -> np.ndarray:
    """An image file as float32 [C,H,W]. `settings` is the card's "images" entry."""
    image = decode(path, settings)
    size = settings["size"]
    if settings.get("tidy"):
        try:
            from tidying import tidy
        except ModuleNotFoundError:
            sys.exit("This graph needs a copy of few_shot/datasets/tidying.py beside this script.")
        pixels = np.dstack([tidy(image, size)] * settings["channels"])
        if pixels.min() == 255:
            print(f"{path} seems blank, so the graph's answer means nothing.", file=sys.stderr)
    elif settings["style"] == "glyph":
        pixels = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
        darkest, lightest = int(pixels.min()), int(pixels.max())
        if darkest < lightest:
            pixels = np.rint((pixels - darkest) * (255 / (lightest - darkest)))
    elif settings["style"] == "photo":
        short = min(image.size)
        image = crop_centre(image, *(min(side, 32 * short) for side in image.size))
        resized = tuple(side * size // short for side in image.size)
        pixels = crop_centre(image.resize(resized, Image.Resampling.BICUBIC), size, size)
    elif settings["style"] == "frame":
        pixels = image.resize((size, size), Image.Resampling.BICUBIC)
    elif settings["style"] == "reference-photo":
        pixels = crop_centre(image, 224, 224).resize((size, size), Image.Resampling.BILINEAR)
    else:
        raise ValueError(f"This example does not know the image style {settings['style']!r}.")
    values = np.atleast_3d(np.asarray(pixels, np.float32)) / np.float32(255)
    values = (values - np.float32(settings["mean"])) / np.float32(settings["deviation"])
    return values.transpose(2, 0, 1).copy()


def decode(path: str | Path, settings: dict) -> Image.Image:
    """Upright, with 8 bits a channel. It is opaque, unless it is to be tidied."""
    bits, invert = settings.get("bit_depth", 16), settings["invert"]
    with Path(path).open("rb") as file:  # Given a path, Pillow scrambles a turned TIFF.
        image = Image.open(file)
        if settings.get("draft") and not settings.get("tidy"):
            image.draft(None, (round(1.5 * settings["size"]),) * 2)
        if bits < 16 and any(re.search("RGB.?;16", str(tile.args)) for tile in image.tile):
            raise ValueError(f"Pillow drops the low bits of {path}. Save it with 8 bits a colour.")
        if bits < 16 and any(tile.codec_name == "ppm" for tile in image.tile):
            raise ValueError(f"Pillow rescales the values of {path}. Save it as PNG.")
        image.load()
        if turn := TURNS.get(image.getexif().get(0x0112)):
            image = image.transpose(Image.Transpose[turn])
    if image.mode == "F" or image.mode.startswith("I"):
        image = from_deep_grey(image, bits)
    if settings.get("tidy"):
        return image.convert("RGBA")
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "black" if invert else "white")
        image.paste(layer, mask=layer)
    image = image.convert("RGB").convert("L" if settings["channels"] == 1 else "RGB")
    return ImageOps.invert(image) if invert else image


def from_deep_grey(image: Image.Image, bits: int) -> Image.Image:
    """Pillow's own conversion would clip 16-bit greys at 255."""
    values = np.asarray(image)
    if image.mode != "F" and (image.mode != "I" or values.max() > 255 or bits < 16):
        levels = (values >> (bits - 8)).clip(0, 255)
    else:
        levels = np.rint(values * 255.0) if image.mode == "F" and values.max() <= 1 else values
    grey = Image.fromarray(np.rint(levels).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def crop_centre(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


def prepare_all(paths: list, settings: dict) -> np.ndarray:
    """[N,C,H,W]. It stops the program at a file that cannot be read."""
    images = []
    for path in paths:
        try:
            images.append(prepare(path, settings))
        except (OSError, ValueError) as error:
            sys.exit(f"Cannot read {path}: {error}")
    return np.stack(images)


def read_support(folder: Path, settings: dict) -> tuple[list[str], dict[str, np.ndarray]]:
    """The classes, and an episode graph's first two inputs, sorted by class and file name."""
    examples = sorted(
        (file.relative_to(folder).parts[0], file.name, file)
        for file in folder.glob("*/**/*")
        if file.suffix.lower() in SUFFIXES
        and not any(part.startswith(HIDDEN) for part in file.relative_to(folder).parts)
    )
    classes = sorted({label for label, _, _ in examples})
    if len(classes) < 2:
        sys.exit(f"{folder} needs a folder of images for each of two or more classes.")
    one_hot = [[label == each for each in classes] for label, _, _ in examples]
    return classes, {
        "support": prepare_all([file for _, _, file in examples], settings),
        "support_labels": np.array(one_hot, np.float32),
    }


def is_unknown(card: dict, probabilities: np.ndarray, familiarity: float = 1.0) -> bool:
    """For one image. The card has "threshold" after --unknown, and "reject" after --reject."""
    is_far = float(familiarity) < card.get("threshold", 0)
    return is_far or float(probabilities.max()) < card.get("reject", 0)


def main(open_graph: Callable[[str], tuple[Run, dict]], description: str | None) -> None:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("graph", help="what `few-shot export` was given as --out")
    parser.add_argument("images", nargs="+", help="image files")
    parser.add_argument("--support", type=Path, help="an episode graph's examples")
    arguments = parser.parse_intermixed_args()
    run, card = open_graph(arguments.graph)

    if card["graph"] == "classifier" and not arguments.support:
        classes, inputs, query_name = card["classes"], {}, "images"
    elif card["graph"] == "episode" and arguments.support:
        (classes, inputs), query_name = read_support(arguments.support, card["images"]), "query"
    else:
        parser.error("give a classifier graph alone, or an episode graph with --support")

    sys.stdout.reconfigure(errors="backslashreplace")  # The terminal may lack a name's script.
    for start in range(0, len(arguments.images), BATCH_SIZE):
        paths = arguments.images[start : start + BATCH_SIZE]
        inputs[query_name] = prepare_all(paths, card["images"])
        for path, probabilities, *familiarity in zip(paths, *run(inputs), strict=True):
            unknown = is_unknown(card, probabilities, *familiarity)
            label = "unknown" if unknown else classes[probabilities.argmax()]
            scores = (f"{score:.6f}" for score in (probabilities.max(), *familiarity))
            print(label, *scores, path, sep="\t")


if __name__ == "__main__":
    main(open_graph, __doc__)
