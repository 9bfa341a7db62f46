"""Ten classes of five photos, and 100 queries, on each pretrained backbone: ours and PyTorch.

    python benchmarks/backbones.py

The whole job runs in a fresh process, from its imports to the labels. PyTorch runs the twin of
the backbone with scikit-learn's logistic regression, with a heap that keeps freed memory.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from few_shot.datasets.images import ImageSettings, prepare_image

CLASSES, SHOTS, QUERIES = 10, 5, 100
BACKBONES = ("resnet18", "dinov2-small")  # benchmarks/inference.py has `photos`.
IMAGES = ImageSettings("photo", 224, 3)
TORCH_BATCHES = (4, 16)
KEEP_MEMORY = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(4 << 30))

Embed = Callable[[np.ndarray], np.ndarray]


def write_photos(folder: Path) -> None:
    """JPEGs of 640×480: each class is a pattern of colours, under noise."""
    rng = np.random.default_rng(0)
    patterns = rng.uniform(0, 255, (CLASSES, 12, 16, 3))
    places = [f"support/{n % CLASSES}" for n in range(CLASSES * SHOTS)] + ["queries"] * QUERIES
    for number, place in enumerate(places):
        pixels = rng.normal(patterns[number % CLASSES], 20).clip(0, 255).astype(np.uint8)
        (folder / place).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((640, 480)).save(folder / place / f"{number:03}.jpg")


def write_torch_network(name: str, path: Path) -> None:
    """Saved whole, so that PyTorch's process spends no time on random starting weights."""
    import torch

    from few_shot.checkpoints import load_model
    from few_shot.parity.twins import BACKBONE_TWINS

    learner, card = load_model(name)
    network = BACKBONE_TWINS[name](card)[0].eval()
    weights = {key: torch.tensor(w.numpy()) for key, w in learner.encoder.state_dict().items()}
    network.load_state_dict(weights)
    plain = torch.nn.Sequential(*network).to(memory_format=torch.channels_last)
    with torch.no_grad():  # TorchScript needs none of this package, whose imports would count.
        torch.jit.trace(plain, torch.zeros(2, *IMAGES.shape)).save(path)


def torch_embedding(name: str, folder: Path) -> Embed:
    import torch

    network = torch.jit.load(folder / f"{name}.pt")

    @torch.inference_mode()
    def embed(images: np.ndarray) -> np.ndarray:
        with torch.jit.optimized_execution(False):  # Its profiling runs cost more than they save.
            x = torch.from_numpy(images).contiguous(memory_format=torch.channels_last)
            return network(x).numpy()

    return embed


def torch_job(name: str, folder: Path, batch: int) -> tuple[list[str], float]:
    """The queries' labels, and the seconds from the first image to the last label."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import normalize

    embed, start = torch_embedding(name, folder), time.perf_counter()
    support = sorted(folder.glob("support/*/*"))
    paths = support + sorted(folder.glob("queries/*"))
    batches = (paths[first : first + batch] for first in range(0, len(paths), batch))
    x = np.concatenate([embed(np.stack([prepare_image(p, IMAGES) for p in b])) for b in batches])
    x = normalize(x - x[: len(support)].mean(0))
    head = LogisticRegression().fit(x[: len(support)], [path.parent.name for path in support])
    return head.predict(x[len(support) :]).tolist(), time.perf_counter() - start


def our_job(name: str, folder: Path) -> tuple[list[str], float]:
    from few_shot.predict import Classifier

    classifier, start = Classifier(name), time.perf_counter()
    labels = classifier.fit(folder / "support").predict(sorted(folder.glob("queries/*")))
    return labels.tolist(), time.perf_counter() - start


def timed(name: str, folder: Path, batch: int) -> tuple[float, float, list[str]]:
    """Seconds in all, seconds on the images, and the labels. A `batch` of 0 means ours."""
    command = [sys.executable, __file__, "--job", name, str(folder), str(batch)]
    environment, start = os.environ | (KEEP_MEMORY if batch else {}), time.perf_counter()
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    labels, seconds = json.loads(done.stdout.splitlines()[-1])
    return time.perf_counter() - start, seconds, labels


def row(name: str, folder: Path, rounds: int) -> str:
    write_torch_network(name, folder / f"{name}.pt")
    timed(name, folder, 0)  # The first run compiles the kernels.
    runs = [[timed(name, folder, batch) for batch in (0, *TORCH_BATCHES)] for _ in range(rounds)]
    ours, *peers = (
        [statistics.median(run[column] for run in own) for column in (0, 1)]
        for own in zip(*runs, strict=True)
    )
    theirs, same = min(peers), np.equal(runs[0][0][2], runs[0][1][2]).sum()
    seconds = " | ".join(f"{each[column]:.1f}" for column in (0, 1) for each in (ours, theirs))
    return f"| `{name}` | {seconds} | {same} of {QUERIES} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--backbones",
        nargs="+",
        choices=BACKBONES,
        default=BACKBONES,
    )
    parser.add_argument("--rounds", type=int, default=3, help="the median of these is shown")
    parser.add_argument("--job", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.job:
        name, folder, batch = given.job[0], Path(given.job[1]), int(given.job[2])
        print(json.dumps(torch_job(name, folder, batch) if batch else our_job(name, folder)))
        return
    print(
        "| Backbone | Ours, s | PyTorch, s | Ours after start-up, s | PyTorch after start-up, s "
        "| Same labels |\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as temporary:
        write_photos(Path(temporary))
        for name in given.backbones:
            print(row(name, Path(temporary), given.rounds), flush=True)


if __name__ == "__main__":
    main()
