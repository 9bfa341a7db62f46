"""The routes that distil. A route's docstring is its OpenAPI description."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Response

from few_shot.callbacks import Callback
from few_shot.callbacks.base import Logs
from few_shot.distill.job import distill
from few_shot.distill.lesson import LEAST_CHECKED, Pile
from few_shot.distill.students import ladder
from few_shot.errors import FewShotError
from few_shot.predict.classifier import Classifier
from few_shot.serve import downloads, schemas
from few_shot.serve.edit_routes import Editor
from few_shot.serve.lanes import Lane
from few_shot.serve.limits import Refusal
from few_shot.serve.revision import Revision
from few_shot.serve.routes import attachment
from few_shot.serve.service import Service
from few_shot.storage import scratch_folder

log = logging.getLogger(__name__)

_SUFFIXES = {"file": "classifier", "onnx": "onnx", "web": "zip"}


class _StoppedError(Exception):
    pass


class _Job(Callback):
    """One revision's student."""

    def __init__(self, now: Revision) -> None:
        self.now, self.is_wanted, self.student = now, True, Classifier("")
        self.state = schemas.Small(status="running")
        self._rounds = -1

    def on_train_begin(self, logs: Logs) -> None:
        self._rounds += 1

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._epoch = epoch

    def on_batch_end(self, batch: int, logs: Logs) -> None:
        if not self.is_wanted:
            raise _StoppedError
        done = (self._epoch - 1 + batch / self.params["num_batches"]) / self.params["epochs"]
        self.state.progress = (self._rounds + done) / len(ladder(None, None))

    def run(self, service: Service) -> None:
        try:
            with scratch_folder() as folder:
                result = self._distill(service, folder)
            own = result["student"] | {"passed": result["passed"]}
            self.state = schemas.Small(status="done", progress=1, result=own)
        except _StoppedError:
            self.state = schemas.Small()
        except Exception as error:
            log.error(
                "No student was made. %s", error, exc_info=not isinstance(error, FewShotError)
            )
            words = str(error) if isinstance(error, FewShotError) else "The server's log says why."
            self.state = schemas.Small(status="failed", error=words)

    def _distill(self, service: Service, folder: Path) -> dict[str, Any]:
        files, images = [], []
        for image in self.now.gallery.unlabelled:
            if content := service.original(image):
                (file := folder / image.id).write_bytes(content)
                files.append(file)
                images.append(image)
        teacher, out = self.now.classifier.copy().set_params(cache=False), folder / "small"
        result = distill(teacher, Pile(files, images), out, callbacks=[self], verbose=False)
        self.student = Classifier.load(out) if result["file"] else self.student
        return result


def small_routes(editor: Editor, plugins: Sequence[str]) -> tuple[APIRouter, Any]:
    """And a function that stops any work."""
    routes, training, exporting = APIRouter(prefix="/small"), Lane("distill"), Lane("small")
    jobs: list[tuple[_Job, Any]] = []  # at most one, with its task

    def stop() -> None:
        for job, _ in jobs:
            job.is_wanted = False
        jobs.clear()

    @routes.get("")
    async def state() -> schemas.Small:
        """How far the last student has come, and how it did in its check."""
        return jobs[0][0].state if jobs else schemas.Small()

    @routes.post("")
    async def start() -> schemas.Small:
        """Distil the classifier from the pile, unless that is under way or done already."""
        (now := await editor.current()).require_ready()
        if len(now.gallery.unlabelled) < 2 * LEAST_CHECKED:
            words = f"A student needs a pile of {2 * LEAST_CHECKED} or more unlabelled images."
            raise Refusal(409, words, "small_pile")
        status = (await state()).status
        if not (status == "running" or (status == "done" and jobs[0][0].now is now)):
            jobs[:] = [
                (job := _Job(now), asyncio.create_task(training.run(job.run, editor.service)))
            ]
        return await state()

    @routes.post("/stop")
    async def give_up() -> schemas.Small:
        """Forget the student."""
        stop()
        return schemas.Small()

    @routes.get("/{kind}", response_class=Response)
    async def download(kind: Literal["file", "onnx", "web"]) -> Response:
        """The student that passed: its classifier file, its int8 graph, or a zip of its page."""
        if not ((result := (await state()).result) and result["passed"]):
            raise Refusal(409, "There is no student that passed. POST /small makes one.", "gone")
        job = jobs[0][0]
        if kind == "file":
            content = await exporting.run(downloads.classifier_file, job.student)
        else:
            content = await exporting.run(downloads.exported, job.student, plugins, kind, True)
        return attachment(content, f"small.{_SUFFIXES[kind]}", job.now)

    return routes, stop
