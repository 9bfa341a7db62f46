"""From a classifier and a pile to a small classifier that has been checked."""

import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from few_shot import __version__
from few_shot.cache import key_of, most_bytes
from few_shot.callbacks import Callback
from few_shot.checkpoints.packing import backbone_hash
from few_shot.datasets.examples import LabelledSource, pair_up
from few_shot.datasets.labels import Label
from few_shot.datasets.queries import Images
from few_shot.distill import checking, students
from few_shot.distill.lesson import Pile, lesson_of
from few_shot.distill.targets import check_bounds, require_free
from few_shot.distill.training import BATCH, STEPS_AN_EPOCH, teach
from few_shot.errors import FewShotError
from few_shot.predict.classifier import Classifier, as_classifier
from few_shot.predict.predictor import Predictor
from few_shot.storage import private_cache, scratch_folder

log = logging.getLogger(__name__)

_SHOWINGS, _EPOCHS = 32, (12, 80)  # Each image is shown about so often, within these bounds.
_KEPT_JOBS = 3


def distill(
    teacher: Classifier | str | os.PathLike[str],
    pile: Images | Pile,
    out: str | os.PathLike[str],
    *,
    test: LabelledSource | None = None,
    test_labels: Iterable[Label] | None = None,
    student: str | None = None,
    image_size: int | None = None,
    max_size: float | None = None,
    epochs: int | None = None,
    force: bool = False,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    verbose: bool = True,
) -> dict[str, Any]:
    """What `few-shot distill --json` prints. `teacher` is a fitted Classifier, or its file.

    It tries ever larger students until one `passed`, and writes that one to `out`. Otherwise it
    writes the best only with `force`. `max_size` is in MB. After a kill, the same call goes on.
    """
    check_bounds(image_size, max_size, epochs)
    require_free(Path(out), overwrite)
    teacher = as_classifier(teacher)
    if not isinstance(predictor := teacher.predictor(), Predictor) or len(teacher.classes_) < 2:
        raise FewShotError("A student learns two or more classes, so `defects` cannot teach one.")
    rungs = _within(students.ladder(student, image_size), teacher, max_size)
    labelled = None if test is None else pair_up(test, test_labels, "test")
    pile = pile if isinstance(pile, Pile) else Pile([*teacher.encoder.sources(pile)])
    lesson = lesson_of(predictor, pile, labelled.sources if labelled else ())
    usual = round(_SHOWINGS * len(lesson.trained) / BATCH / STEPS_AN_EPOCH)
    epochs = epochs or int(np.clip(usual, *_EPOCHS))
    timed = [lesson.sources[place] for place in lesson.checked[:96]]
    theirs = {
        "milliseconds": checking.milliseconds_of(teacher.encoder, timed[:8]),
        "test": labelled and checking.accuracy_of(teacher, labelled),
    }
    tried: list[tuple[float, dict[str, Any], Classifier]] = []
    with _work_folder(lesson.key, teacher.cache) as folder:
        for rung in rungs:
            encoder = rung.encoder(teacher.encoder)
            log.info("Teaching %s at %d px, on %d images.", *rung, len(lesson.trained))
            file = folder / key_of(backbone_hash(encoder.model), rung.image_size, epochs)[:16]
            teach(encoder, lesson, epochs, file, callbacks, verbose)
            small = students.as_classifier(encoder, lesson, teacher)
            row = rung._asdict() | checking.checked(small, lesson)
            row |= {
                "megabytes": students.megabytes_of(encoder, small.gallery_),
                "milliseconds": checking.milliseconds_of(encoder, timed),
                "test": labelled and checking.accuracy_of(small, labelled),
            }
            tried.append((checking.shortfall(row, theirs), row, small))
            if tried[-1][0] <= 0:
                break
    shortfall, best, small = min(tried, key=lambda each: each[0])
    if is_written := shortfall <= 0 or force:
        require_free(Path(out), overwrite)
        small.save(out, overwrite=True)
    return {
        "file": str(out) if is_written else None,
        "passed": shortfall <= 0,
        "student": best,
        "students": [row for _, row, _ in tried],
        "teacher": theirs,
    }


def _within(rungs: list[students.Student], teacher: Classifier, most: float | None) -> list[Any]:
    """Also before the teacher's pass, it finds a student that cannot be had."""
    by_network = {each.network: each for each in rungs[: None if most else 1]}
    sizes = {
        name: students.megabytes_of(each.encoder(teacher.encoder), teacher.gallery_)
        for name, each in by_network.items()
    }
    if most and min(sizes.values()) > most:
        raise FewShotError(
            f"The smallest student has {min(sizes.values()):.1f} MB. Raise --max-size; "
            "`few-shot export --int8` then makes a graph of about a third of that size."
        )
    return [each for each in rungs if not most or sizes[each.network] <= most]


@contextmanager
def _work_folder(key: str, is_kept: bool) -> Iterator[Path]:
    """In the cache, which keeps those of the last few jobs."""
    if not (is_kept and most_bytes() and os.access(home := private_cache("students"), os.W_OK)):
        with scratch_folder() as folder:
            yield folder
        return
    (folder := home / key_of(key, __version__)[:16]).mkdir(exist_ok=True)
    folder.touch()
    for old in sorted(home.iterdir(), key=lambda each: each.stat().st_mtime)[:-_KEPT_JOBS]:
        shutil.rmtree(old, ignore_errors=True)
    yield folder
