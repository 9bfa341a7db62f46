"""The model `defects` on the parts of defects.zip, and AnomalyDINO in plain PyTorch beside it.

A draw takes some of a part's 16 good training images, and scores all of its test images.
"""

import argparse
import tempfile
import time
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.tables import percent, print_header, print_row
from few_shot import Classifier
from few_shot.checkpoints import load_model
from few_shot.eval import evaluate_classifier
from few_shot.kernels.threads import thread_count
from few_shot.predict.defects.scores import auroc

PARTS = {"screw": True, "solar": True, "cookies": True, "bottle": False, "pills": False}
TABLES = ("accuracy", "kinds", "peer", "growth")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    parser.add_argument("--shots", nargs="+", type=int, default=[1, 4, 8])
    parser.add_argument("--draws", type=int, default=5)


def run(given: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        zipfile.ZipFile(given.data / "defects.zip").extractall(temporary)
        for table in given.only:
            globals()[f"print_{table}"](Path(temporary, "defects"), given)


def draws(part: Path, shots: int, count: int) -> list[list[Path]]:
    files, random = sorted(part.glob("train/good/*")), np.random.default_rng(0)
    return [[files[x] for x in random.permutation(len(files))[:shots]] for _ in range(count)]


def title_of(part: str) -> str:
    return part + " †" * PARTS[part]


def print_accuracy(root: Path, given: argparse.Namespace) -> None:
    model = load_model("defects")
    for shots in given.shots:
        names = "Image AUROC", "Caught", "False alarms", "Pixel AUROC", "Box on the mask"
        print_header(f"{shots} good image(s)", *names)
        means = []
        for part in given.parts:
            fits = (Classifier(model).fit(x) for x in draws(root / part, shots, given.draws))
            rows = [
                [
                    x["auroc"],
                    x["caught"] / x["defects"],
                    x["false_alarms"] / x["good"],
                    *(np.nan if x[y] is None else x[y] for y in ("pixel_auroc", "boxes_on_masks")),
                ]
                for x in (evaluate_classifier(each, root / part / "test") for each in fits)
            ]
            means.append(np.mean(rows, 0))
            print_row(title_of(part), *(x.replace("nan", "") for x in percent(means[-1])))
        print_row("**Mean**", *percent(np.nanmean(means, 0)))


def print_kinds(root: Path, given: argparse.Namespace) -> None:
    """Of the bottles' defects, with eight good images and three of each kind."""
    kinds = [x for x in sorted(root.glob("bottle/test/*")) if x.name != "good"]
    print_header("Model", "The right kind", "Another kind", "`defect` or `unknown`", "`good`")
    for name in "defects", "photos":
        model, random, shares = load_model(name), np.random.default_rng(0), []
        for good in draws(root / "bottle", 8, given.draws):
            mixed = [random.permutation(sorted(each.iterdir())).tolist() for each in kinds]
            examples = [*good, *(file for each in mixed for file in each[:3])]
            queries = [file for each in mixed for file in each[3:]]
            classifier = Classifier(model).fit(examples, [x.parent.name for x in examples])
            found = classifier.predict(queries)
            right = np.mean(found == [file.parent.name for file in queries])
            plain, passed = np.isin(found, ["defect", "unknown"]).mean(), np.mean(found == "good")
            shares.append([right, 1 - right - plain - passed, plain, passed])
        print_row(f"`{name}`", *percent(np.mean(shares, 0)))


class AnomalyDino:
    """The paper's default: a short side of 448, eight turns, and the mean of the worst 1%."""

    def __init__(self, precision: str) -> None:
        import torch
        from transformers import AutoModel

        torch.set_num_threads(thread_count())
        self.dtype = getattr(torch, precision)
        self.network = AutoModel.from_pretrained("facebook/dinov2-small", dtype=self.dtype)
        self.settings = load_model("defects").card.images

    def patches(self, image: Image.Image):
        import torch

        from few_shot.images.preparing import normalise

        size = [round(x * 32 / min(image.size)) * 14 for x in image.size]
        pixels = np.asarray(image.resize(size, Image.Resampling.BICUBIC)).transpose(2, 0, 1)
        x = torch.from_numpy(normalise(pixels, self.settings))[None].to(self.dtype)
        with torch.inference_mode():
            return torch.nn.functional.normalize(self.network(x).last_hidden_state[0, 1:])

    def fit(self, files: list[Path]) -> None:
        self.bank = []
        for pixels in (np.asarray(Image.open(file).convert("RGB")) for file in files):
            (height, width, _), rim = pixels.shape, max(pixels.shape) // 4
            wide = Image.fromarray(np.pad(pixels, ((rim, rim), (rim, rim), (0, 0)), "edge"))
            turned = (wide.rotate(45 * x, Image.Resampling.BILINEAR) for x in range(8))
            self.bank += [
                self.patches(x.crop((rim, rim, rim + width, rim + height))) for x in turned
            ]

    def anomalies(self, files: list[Path]) -> list[float]:
        import torch

        scores = []
        for x in (self.patches(Image.open(file).convert("RGB")) for file in files):
            found = 1 - torch.stack([(each @ x.T).amax(0) for each in self.bank]).amax(0).float()
            scores.append(found.topk(len(found) // 100).values.mean().item())
        return scores


class Ours:
    def __init__(self) -> None:
        self.classifier = Classifier("defects", cache=False)
        self.fit = self.classifier.fit

    def anomalies(self, files: list[Path]) -> list[float]:
        return [each.anomaly for each in self.classifier.inspect(files)]


def print_peer(root: Path, given: argparse.Namespace) -> None:
    """One draw of four good images. The contestants take turns, part by part."""
    contestants = {"Ours": Ours()} | {
        f"PyTorch, {x}": AnomalyDino(x) for x in ("float32", "bfloat16")
    }
    print_header("Part", *(f"{x}: {y}" for x in contestants for y in ("AUROC", "ms an image")))
    rows = []
    for part in given.parts:
        files, row = sorted((root / part).glob("test/*/*")), []
        is_good = np.array([file.parent.name == "good" for file in files])
        for each in contestants.values():
            each.fit(draws(root / part, 4, 1)[0])
            start = time.perf_counter()
            found = np.array(each.anomalies(files))
            seconds = time.perf_counter() - start
            row += [100 * auroc(found[is_good], found[~is_good]), 1000 * seconds / len(files)]
        rows.append(row)
        print_row(title_of(part), *(f"{x:.1f}" for x in row))
    print_row("**Mean**", *(f"{x:.1f}" for x in np.mean(rows, 0)))


def print_growth(root: Path, given: argparse.Namespace) -> None:
    """On screws. The 200 good images are turned copies of the 16."""
    files = sorted(root.glob("screw/train/good/*"))
    queries = sorted(root.glob("screw/test/defect/*"))[:4]
    print_header("Resolution", "Good images", "Fit, s", "ms an image", "Arrays for an image, MB")
    for resolution, count in (448, 4), (896, 4), (1792, 4), (448, 200):
        good = [
            Image.open(files[x % 16]).convert("RGB").rotate(x // 16, fillcolor=(200,) * 3)
            for x in range(count)
        ]
        classifier, start = Classifier("defects", cache=False, resolution=resolution), time.time()
        classifier.fit(good).inspect(queries[:1])
        middle = time.time()
        classifier.inspect(queries)
        each = 1000 * (time.time() - middle) / len(queries)
        tracemalloc.start()
        classifier.inspect(queries[:1])
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print_row(resolution, count, f"{middle - start:.1f}", f"{each:.0f}", f"{peak:.0f}")
