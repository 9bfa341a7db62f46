"""Training one student, through `fit`. It saves after each epoch, and goes on from there."""

import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn
from scipy.special import softmax

from few_shot.callbacks import Callback
from few_shot.callbacks.base import Logs
from few_shot.core.features import extract, unit
from few_shot.core.weights import load_weights, stored_tensors
from few_shot.distill.lesson import Lesson
from few_shot.distill.views import Views
from few_shot.embed.encoder import Encoder
from few_shot.ops.losses import log_softmax
from few_shot.ops.shortcut import first_order_only
from few_shot.ops.tensors import handed_over, to_tensor
from few_shot.storage import read_tensors, write_tensors
from few_shot.train.loop import fit
from few_shot.train.optimiser import load_optimiser_state, optimiser_state
from few_shot.utils import own_random_state, set_training

log = logging.getLogger(__name__)

BATCH, STEPS_AN_EPOCH = 24, 50

_RATE, _DECAY, _WARM_UP = 1e-3, 0.01, 0.1
_SMOOTHING, _MIXING, _EXAMPLE_WEIGHT = 0.05, 0.3, 2
# A network learns what images share before it learns a teacher's mistakes by heart (Liu et al.
# 2020). So from this share of the steps on, its own running answers temper the targets.
_OWN_FROM, _OWN_POWER, _OWN_RATE = 0.15, 1.2, 0.3
_MEASURED_BATCHES = 50
_OPTIMISER = "optimiser/"


class _Pupil(nn.Layer):
    """The student's backbone, and a layer that gives the classes and the teacher's directions."""

    def __init__(self, backbone: Any, images: int, ways: int, axes: int) -> None:
        super().__init__()
        self.backbone, self.head = backbone, nn.Linear(backbone.num_features, ways + axes)
        self.head.weight.set_value(self.head.weight * 0.1)
        self.register_buffer("own_answers", paddle.full([images, ways], 1 / ways))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images))


class _Course(Callback):
    """The batches, the rate and the saving. All follow from the epoch's number."""

    def __init__(self, student: Encoder, lesson: Lesson, epochs: int, file: Path) -> None:
        self.views, self._file, self._steps = Views(student, lesson), file, epochs * STEPS_AN_EPOCH
        self._targets, self._directions = (
            x[lesson.trained] for x in (lesson.targets, lesson.directions)
        )
        self._is_sure = (lesson.trained < lesson.examples) | (lesson.answers[lesson.trained] < 0)
        self._odds = np.where(lesson.trained < lesson.examples, _EXAMPLE_WEIGHT, 1.0)

    def __len__(self) -> int:
        return STEPS_AN_EPOCH

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._epoch, self._own = epoch, self.model.own_answers.numpy()

    def __iter__(self) -> Iterator[tuple[Tensor, Any]]:
        first = (self._epoch - 1) * STEPS_AN_EPOCH
        for step, (places, shares, images) in enumerate(self._batches(), first):
            done = (step + 0.5) / self._steps
            self.params["optimiser"].set_lr(
                _RATE * min(done / _WARM_UP, math.cos(done * math.pi / 2) ** 2)
            )
            targets = self._targets[places]
            if done > _OWN_FROM:
                tempered = np.sqrt(targets + 1e-3) * self._own[places] ** _OWN_POWER + 1e-12
                tempered /= tempered.sum(1, keepdims=True)
                targets = np.where(self._is_sure[places, None], targets, tempered)
            targets = targets * (1 - _SMOOTHING) + _SMOOTHING / targets.shape[1]
            wanted = (to_tensor(_mixed(x, shares)) for x in (targets, self._directions[places]))
            yield handed_over(images), (*wanted, places, shares)

    def _batches(self) -> Iterator[tuple[np.ndarray, ...]]:
        """Each step's places, shares and images. The next are made while the student learns."""
        random = np.random.default_rng(self._epoch)

        def draw() -> tuple[np.ndarray, ...]:
            places = random.choice(len(self._odds), BATCH, False, self._odds / self._odds.sum())
            shares = 0.5 + abs(random.beta(_MIXING, _MIXING, BATCH) - 0.5).astype(np.float32)
            return places, shares, _mixed(self.views.of(places, random), shares)

        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(draw)
            for _ in range(STEPS_AN_EPOCH - 1):
                batch, coming = coming.result(), pool.submit(draw)
                yield batch
            yield coming.result()

    def step(self, pupil: _Pupil, optimiser: Any, _: None, images: Tensor, wanted: Any) -> tuple:
        targets, directions, places, shares = wanted
        with first_order_only(True):
            logits, found = pupil(images).split([targets.shape[1], -1], axis=1)
            loss = (
                (1 - (unit(found) * directions).sum(1)) - (log_softmax(logits) * targets).sum(1)
            ).mean()
            loss.backward()
        optimiser.step()
        optimiser.clear_grad(set_to_zero=False)
        rates = (_OWN_RATE * (shares > 0.8))[:, None]  # A mixture says little of its first image.
        self._own[places] += rates * (softmax(logits.numpy(), 1) - self._own[places])
        return loss.detach(), logits.detach()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.model.own_answers.set_value(self._own)
        state = (
            optimiser_state(self.params["optimiser"], self.model)
            if epoch < self.params["epochs"]
            else {}
        )
        arrays = {name: x.numpy() for name, x in stored_tensors(self.model).items()}
        write_tensors(
            self._file, arrays | {_OPTIMISER + x: y for x, y in state.items()}, {"epoch": epoch}
        )


def _mixed(rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each with one from the other end (mixup, Zhang et al. 2018)."""
    return (rows[::-1] + (rows - rows[::-1]) * shares.reshape(-1, *[1] * (rows.ndim - 1))).astype(
        "f", copy=False
    )


def teach(
    student: Encoder,
    lesson: Lesson,
    epochs: int,
    file: Path,
    callbacks: Sequence[Callback] = (),
    verbose: bool = True,
) -> None:
    """Train the student's backbone in place. `file` holds how far an earlier call came."""
    course, done = _Course(student, lesson, epochs, file), 0  # Before the weights change.
    with own_random_state():
        paddle.seed(0)
        sizes = len(lesson.trained), lesson.targets.shape[1], lesson.directions.shape[1]
        pupil = _Pupil(student.learner.encoder, *sizes)
    weights = [each for each in pupil.parameters() if not each.stop_gradient]
    optimiser = paddle.optimizer.AdamW(_RATE, parameters=weights, weight_decay=_DECAY)
    if file.exists():
        arrays, header = read_tensors(file)
        state = {
            x.removeprefix(_OPTIMISER): arrays.pop(x) for x in [*arrays] if x.startswith(_OPTIMISER)
        }
        load_weights(pupil, arrays, "The student", f"Delete {file}.")
        if (done := header["epoch"]) < epochs:
            load_optimiser_state(optimiser, pupil, state)
        log.info("An earlier run has done %d of the %d epochs.", done, epochs)
    set_training(pupil, True)
    hooks = [course, *callbacks]
    fit(
        pupil,
        optimiser,
        None,
        epochs,
        course,
        tuple,
        None,
        hooks,
        verbose,
        course.step,
        first_epoch=done + 1,
    )
    set_training(pupil, False)
    _learn_usual(student, lesson, course.views)


def _learn_usual(student: Encoder, lesson: Lesson, views: Views) -> None:
    """Changed copies count too, so that another light or crop is not strange."""
    learner: Any = student.learner
    random = np.random.default_rng(0)
    known, kept_back = (lesson.answers[x] >= 0 for x in (lesson.trained, lesson.checked))
    places = np.resize(random.permutation(np.flatnonzero(known)), (_MEASURED_BATCHES, BATCH))
    changed = (image for batch in places for image in views.of(batch, random))
    plain = (student.prepare(lesson.sources[x]) for x in lesson.checked[kept_back])
    inner = lambda images: learner.encoder.vectors_and_inner(images)[1]  # noqa: E731
    learner.learn_usual(*(extract(learner, each, inner) for each in (changed, plain)))
