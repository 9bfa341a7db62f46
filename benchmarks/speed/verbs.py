"""The verbs of a classifier, by the command line, in Python and over HTTP, in seconds.

Each call gets files with new bytes, so that no cache knows them. Python and the server have their
model loaded, and the command line starts from nothing.
"""

import argparse
import io
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import torch

from benchmarks.speed.serving import ask, form, served
from benchmarks.tables import print_header, print_row
from few_shot.datasets.files import list_images
from few_shot.export import export_model
from few_shot.parity.twins import new_backbone_twin
from few_shot.predict import Classifier, leave_one_out
from few_shot.serve.limits import MAX_IMAGES
from few_shot.suggest import suggest

_SUGGESTED, _PEERS_BATCH = 5, 16


class Job:
    """Copies of some images, in a folder for each class, and a classifier of other images."""

    def __init__(self, model: str, originals: list[Path], classifier: Path, folder: Path) -> None:
        self.model, self.file, self.folder = model, classifier, folder / "images"
        self.files = [self.folder / x.parent.name / x.name for x in originals]
        self.out = folder / "out"
        self.classifier, self._originals = Classifier.load(classifier), originals

    def renew(self) -> None:
        for original, copy in zip(self._originals, self.files, strict=True):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(original.read_bytes() + os.urandom(8))
        for old in self.out.parent.glob("out*"):
            old.unlink()

    def commands(self) -> dict[str, list]:
        return {
            "embed": ["embed", self.model, self.folder, "--out", f"{self.out}.npz"],
            "fit": ["fit", self.model, "--support", self.folder, "--out", f"{self.out}.classifier"],
            "predict": ["predict", self.file, self.folder],
            "eval": ["eval", self.model, "--support", self.folder],
            "suggest": ["suggest", self.file, self.folder, "--count", _SUGGESTED],
            "export": ["export", self.file, "--out", f"{self.out}.onnx"],
        }

    def calls(self) -> dict[str, Callable[[], object]]:
        ours, model = self.classifier, self.classifier.model
        return {
            "embed": lambda: ours.encoder.embed(self.files),
            "fit": lambda: Classifier(model).fit(self.folder).save(f"{self.out}.classifier"),
            "predict": lambda: ours.predict(self.files),
            "predict, one by one": lambda: [ours.predict([x]) for x in self.files],
            "eval": lambda: leave_one_out(model, self.folder, verbose=False),
            "suggest": lambda: suggest(ours, self.folder, _SUGGESTED),
            "export": lambda: export_model(ours, f"{self.out}.onnx"),
        }

    def requests(self, server: HTTPConnection) -> dict[str, Callable[[], object]]:
        """In this order, since `eval` scores what `fit` has added."""

        def send(route: str, files: list[Path], most: int = MAX_IMAGES, label: str = "") -> None:
            for first in range(0, len(files), most):
                ask(server, route, *form([x.read_bytes() for x in files[first:][:most]], label))

        classes = itertools.groupby(sorted(self.files), lambda file: file.parent.name)
        return {
            "embed": lambda: send("/embed", self.files),
            "predict": lambda: send("/predict", self.files),
            "predict, one by one": lambda: send("/predict", self.files, 1),
            "export": lambda: ask(server, "/classifier/onnx"),
            "suggest": lambda: (send("/pile", self.files), ask(server, "/pile/questions")),
            "fit": lambda: [send("/examples", [*files], label=name) for name, files in classes],
            "eval": lambda: ask(server, "/check"),
        }

    def peer(self) -> Callable[[], object]:
        """Our preparation, and then the backbone alone, with random weights."""
        network = new_backbone_twin(self.classifier.model.card)[0].eval()
        network = network.to(memory_format=torch.channels_last)
        views = getattr(self.classifier.model.card.options, "views", 1)

        @torch.inference_mode()
        def embed() -> None:
            for first in range(0, len(self.files), _PEERS_BATCH):
                files = self.files[first:][:_PEERS_BATCH]
                images = np.stack([*map(self.classifier.encoder.prepare, files)]).repeat(views, 0)
                network(torch.from_numpy(images).contiguous(memory_format=torch.channels_last))

        return embed

    def seconds(self, work: Callable[[], object]) -> float:
        self.renew()
        start = time.perf_counter()
        work()
        return time.perf_counter() - start


def _times(job: Job, exports: bool) -> dict[str, dict[str, float]]:
    def command(words: list) -> Callable[[], object]:
        line = [sys.executable, "-m", "few_shot", *map(str, words)]
        return lambda: subprocess.run(line, capture_output=True, check=True)

    commands = {verb: command(words) for verb, words in job.commands().items()}
    with served(job.classifier) as (_, port):
        ways = {"Command line": commands, "Python": job.calls()}
        ways |= {"HTTP": job.requests(HTTPConnection("127.0.0.1", port, timeout=3600))}
        ways |= {"PyTorch": {"embed": job.peer()}}
        times = {}
        for way in ("HTTP", *(x for x in ways if x != "HTTP")):  # Before its connection idles.
            verbs = (verb for verb in ways[way] if exports or verb != "export")
            times[way] = {verb: job.seconds(ways[way][verb]) for verb in verbs}
    return {way: times[way] for way in ways}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model")
    parser.add_argument("folder", type=Path, help="with a folder of images for each class")
    parser.add_argument("--images", type=int, nargs="+", default=[20, 500])


def run(given: argparse.Namespace) -> None:
    classes = [[*map(Path, list_images(x))] for x in sorted(given.folder.iterdir()) if x.is_dir()]
    examples = [file for files in classes for file in files[:2]]
    with tempfile.TemporaryDirectory() as temporary:
        file = Path(temporary, "examples.classifier")
        images = [io.BytesIO(x.read_bytes()) for x in examples]
        Classifier(given.model).fit(images, [x.parent.name for x in examples]).save(file)
        columns = []
        for place, count in enumerate([8, *given.images]):  # The first compiles.
            turns = itertools.zip_longest(*(files[2:] for files in classes[: count // 4]))
            chosen = [x for turn in turns for x in turn if x][:count]
            job = Job(given.model, chosen, file, Path(temporary, str(place)))
            print(f"Timing {len(chosen)} images…", file=sys.stderr)
            times = _times(job, exports=place == 1)  # It takes no images, so once is enough.
            columns += [(f"{way}, {len(chosen)}", x) for way, x in times.items() if place]
    print_header(f"`{given.model}`", *(title for title, _ in columns))
    for verb in job.calls():
        print_row(verb, *(f"{x[verb]:.2f}" if verb in x else "" for _, x in columns))
