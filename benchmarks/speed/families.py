"""A checkpoint of each family, beside its own library's model in PyTorch.

The times are CPU time on one thread, from prepared images to features.
"""

import argparse
import importlib
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache, partial
from unittest.mock import patch

import numpy as np

from benchmarks.speed.worker import KEEP_MEMORY
from benchmarks.tables import print_header, print_row
from few_shot.checkpoints import load_model
from few_shot.core.features import extract
from few_shot.errors import FewShotError
from few_shot.kernels.threads import set_thread_count

CHECKPOINTS = (
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
    "facebook/dinov2-with-registers-small",
    "google/siglip2-base-patch16-224",
    "timm/resnet18.a1_in1k",
    "microsoft/resnet-50",
    "timm/mobilenetv3_small_100.lamb_in1k",
    "timm/mobilenetv3_large_100.ra_in1k",
)
_IMAGES = 16


def _ours(name: str, precision: str) -> Callable[[], object]:
    set_thread_count(1)
    learner, card = load_model(f"hf:{name}", precision=precision)
    return partial(extract, learner, _images(card.images.shape))


def _theirs(name: str, precision: str) -> Callable[[], object]:
    import torch

    from few_shot.parity.publishers import library_of, publishers_model

    torch.set_num_threads(1)
    model, form = load_model(f"hf:{name}"), {"memory_format": torch.channels_last}
    network = publishers_model(importlib.import_module(library_of(model)), model)
    network = getattr(network, "vision_model", network).to(getattr(torch, precision), **form)
    images = torch.from_numpy(_images(model.card.images.shape))
    return partial(torch.inference_mode()(network), images.to(getattr(torch, precision), **form))


def _images(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((_IMAGES, *shape), np.float32)


_CONTESTANTS = (_theirs, "float32"), (_theirs, "bfloat16"), (_ours, "float32"), (_ours, "int8")


@cache
def _warm(name: str, contestant: int) -> Callable[[], object]:
    build, precision = _CONTESTANTS[contestant]
    (step := build(name, precision))()
    return step


def _milliseconds(name: str, contestant: int) -> float:
    with suppress(FewShotError):  # Only a transformer has int8.
        step, start = _warm(name, contestant), time.process_time()
        step()
        return 1000 * (time.process_time() - start) / _IMAGES
    return np.nan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoints", nargs="*", default=CHECKPOINTS, metavar="OWNER/NAME")
    parser.add_argument("--rounds", type=int, default=3, help="the median of these is shown")


def run(given: argparse.Namespace) -> None:
    columns = "PyTorch, float32", "bfloat16", "Ours, float32", "int8"
    print_header("Checkpoint", *columns, "Speed-up in float32", "Best against best")
    spawn = multiprocessing.get_context("spawn")
    for name in given.checkpoints:
        with ProcessPoolExecutor(1, spawn) as theirs, ProcessPoolExecutor(1, spawn) as ours:
            with patch.dict(os.environ, KEEP_MEMORY):
                theirs.submit(int).result()
            turns = [*enumerate((theirs, theirs, ours, ours))] * given.rounds
            times = [process.submit(_milliseconds, name, at).result() for at, process in turns]
        times = np.median(np.reshape(times, (-1, 4)), 0)
        ratios = times[0] / times[2], times[:2].min() / np.nanmin(times[2:])
        cells = ("" if np.isnan(x) else f"{x:.1f}" for x in times)
        print_row(f"`{name}`", *cells, *(f"{x:.1f}×" for x in ratios))
