"""Label images with an exported ONNX graph. It needs only `pip install onnxruntime pillow`.

    few-shot export MODEL --support examples/ --out classifier.onnx
    python deploy_onnxruntime.py classifier.onnx a.png b.jpg

An episode graph holds no classes, so it takes its examples here:

    few-shot export MODEL --out episode.onnx
    python deploy_onnxruntime.py episode.onnx a.png b.jpg --support examples/

Keep the folder few_shot_images, which `export` writes, beside the graph. For a graph that tidies
drawings, also `pip install scipy`.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

Run = Callable[[dict[str, np.ndarray]], list[np.ndarray]]  # the outputs, in the card's order

BATCH_SIZE = 64
SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".bmp", ".tif", ".tiff", ".webp"}
SUFFIXES |= {".gif", ".pbm", ".pgm", ".ppm", ".pnm", ".avif", ".jp2", ".j2k", ".tga", ".heic"}
HIDDEN = (".", "__MACOSX", "@eaDir")


def open_graph(path: str) -> tuple[Run, dict]:
    """A function that runs the graph, and the graph's card."""
    import onnxruntime  # Here, so that the Paddle example can share the rest of this file.

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    card = {key: json.loads(value) for key, value in metadata.items()}
    return lambda inputs: session.run(None, inputs), card


def prepare_all(paths: list, settings: dict) -> np.ndarray:
    """[N,C,H,W]. `settings` is the card's "images" entry. A bad file stops the program."""
    from few_shot_images import prepare

    try:
        return np.stack([prepare(path, settings) for path in paths])
    except ValueError as error:
        sys.exit(str(error))


def pixels_of(path: str) -> np.ndarray:
    """uint8 [1,H,W,3], for a graph from `export --pixels`: upright, and on white."""
    try:
        image = ImageOps.exif_transpose(Image.open(path))
    except OSError as error:
        sys.exit(f"Cannot read {path}: {error}")
    if image.mode.startswith(("I", "F")):
        sys.exit(f"{path} has more than 8 bits. Scale it to 8, or export without --pixels.")
    white = Image.new("RGBA", image.size, "white")
    return np.array(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))[None]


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
    """For one image. The card has "threshold" unless --no-unknown, and "reject" after --reject."""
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
    takes_pixels = "pixels" in card["inputs"]
    if not (takes_pixels or Path(arguments.graph).with_name("few_shot_images").is_dir()):
        sys.exit(
            "Copy the folder few_shot_images, which `few-shot export` writes, beside the graph."
        )
    sys.path.append(str(Path(arguments.graph).parent))

    if card["graph"] == "classifier" and not arguments.support:
        classes, inputs, query_name = card["classes"], {}, "images"
    elif card["graph"] == "episode" and arguments.support:
        (classes, inputs), query_name = read_support(arguments.support, card["images"]), "query"
        if card["method"] == "maml" and len(classes) > (most := card["options"]["k"]):
            sys.exit(f"This graph has a head for {most} classes. Give no more.")
    else:
        parser.error("give a classifier graph alone, or an episode graph with --support")

    sys.stdout.reconfigure(errors="backslashreplace")  # The terminal may lack a name's script.
    size = 1 if takes_pixels else BATCH_SIZE  # The images of a batch have one size.
    for start in range(0, len(arguments.images), size):
        paths = arguments.images[start : start + size]
        if takes_pixels:
            inputs["pixels"] = pixels_of(paths[0])
        else:
            inputs[query_name] = prepare_all(paths, card["images"])
        for path, probabilities, *familiarity in zip(paths, *run(inputs), strict=True):
            unknown = is_unknown(card, probabilities, *familiarity)
            label = "unknown" if unknown else classes[probabilities.argmax()]
            scores = (f"{score:.6f}" for score in (probabilities.max(), *familiarity))
            print(label, *scores, path, sep="\t")


if __name__ == "__main__":
    main(open_graph, __doc__)
