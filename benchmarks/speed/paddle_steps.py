"""Our side: the step that `few-shot train` takes, from drawing the episode to the optimiser."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import paddle

from benchmarks.speed.workloads import EMBEDDING_BATCH, STUDENT, Workload
from few_shot.checkpoints import Card, new_model
from few_shot.checkpoints.sources import backbone_of
from few_shot.core.episode import Episode
from few_shot.core.runtime import Runtime
from few_shot.datasets import ClassSet, ImageSettings
from few_shot.train.episodes import TrainingEpisodes
from few_shot.train.optimiser import new_optimiser
from few_shot.train.plan import new_plan
from few_shot.train.ranks import Ranks
from few_shot.train.steps import episode_step


def build(work: Workload, variant: str, device: str) -> Callable[[], object]:
    """`variant` is a value of --kernels."""
    runtime = Runtime(device=device, kernels=variant)
    with runtime.applied():
        step = _embedding(work) if work.method == "embed" else _training(work)

    def run() -> np.ndarray:
        with runtime.applied():
            return step().numpy()  # Reading the result waits for a GPU.

    return run


def _training(work: Workload) -> Callable[[], paddle.Tensor]:
    own = {"maml": {"order": work.order}, "matching": {"fce": work.fce}}.get(work.method, {})
    shape = {"k_train": work.ways, "q_train": work.queries, "meta_batch_size": work.tasks}
    backbone = {"backbone": work.backbone}
    backbone |= backbone_of(work.backbone).own if work.backbone == STUDENT else {}
    plan = new_plan({"method": work.method, **backbone, **shape, **own})
    classes = _noise(work, 2 * work.ways, 1 + work.queries)
    learner = new_model(Card(work.method, plan.method, plan.backbone, classes.settings)).learner
    optimiser = new_optimiser(learner, plan.training)
    run = {"options": plan.training, "ranks": Ranks()}
    episodes = _endless(TrainingEpisodes(classes, **run))

    def step() -> paddle.Tensor:
        episode = next(episodes)
        return episode_step(learner, optimiser, None, episode, episode.query_labels, **run)[0]

    return step


def _embedding(work: Workload) -> Callable[[], paddle.Tensor]:
    classes = _noise(work, 1, work.images)
    learner = new_model(Card("proto", new_plan({}).method, images=classes.settings)).learner
    learner.eval()
    batches = np.split(np.arange(work.images), range(EMBEDDING_BATCH, work.images, EMBEDDING_BATCH))

    @paddle.no_grad()
    def step() -> paddle.Tensor:
        images = (paddle.to_tensor(classes.images(batch)) for batch in batches)
        return paddle.concat([learner.embed(batch) for batch in images])

    return step


def _noise(work: Workload, classes: int, each: int) -> ClassSet:
    settings = ImageSettings("glyph" if work.channels == 1 else "photo", work.size, work.channels)
    pixels = np.random.default_rng(0).integers(0, 256, (classes * each, *settings.shape), np.uint8)
    return ClassSet.from_names(pixels, [each] * classes, list(map(str, range(classes))), settings)


def _endless(episodes: TrainingEpisodes) -> Iterator[Episode]:
    for epoch in itertools.count(1):
        episodes.on_epoch_begin(epoch, {})
        yield from episodes
