"""Requests that arrive while the model is busy go through it together."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from few_shot.errors import FewShotError
from few_shot.predict.answers import Answer
from few_shot.predict.defects.finding import Finding
from few_shot.serve.lanes import Lane
from few_shot.serve.revision import Revision
from few_shot.serve.service import Service
from few_shot.serve.uploads import Upload

# A batch takes no further request once it has this many images, since all of them wait for it.
_ENOUGH_IMAGES = 64

Answers = list[Answer | Finding | FewShotError]


@dataclass(eq=False)
class _Job:
    uploads: list[Upload]
    explain: int
    result: tuple[Revision, Answers] | Exception | None = None
    is_wanted: bool = True


class Batcher:
    """No request waits for others to arrive."""

    def __init__(self, service: Service, lane: Lane) -> None:
        self._service, self._lane = service, lane
        self._waiting: deque[_Job] = deque()

    async def answer(self, uploads: list[Upload], explain: int) -> tuple[Revision, Answers]:
        self._waiting.append(job := _Job(uploads, explain))
        try:
            return await self._lane.run(self._finish, job)
        finally:
            job.is_wanted = False

    def _finish(self, job: _Job) -> tuple[Revision, Answers]:
        """An earlier request's batch may have done it already."""
        while job.result is None:
            revision = self._service.now
            self._run(revision, self._next_batch(revision))
        if isinstance(job.result, Exception):
            raise job.result
        return job.result

    def _next_batch(self, revision: Revision) -> list[_Job]:
        batch = [self._waiting.popleft()]
        # One client's images must not inform the answers of another.
        room = 0 if revision.classifier.transductive else _ENOUGH_IMAGES - len(batch[0].uploads)
        while room > 0 and self._waiting and self._waiting[0].explain == batch[0].explain:
            batch.append(self._waiting.popleft())
            room -= len(batch[-1].uploads)
        return batch

    def _run(self, revision: Revision, batch: list[_Job]) -> None:
        try:
            revision.require_ready()
            asked: list[Upload] = []

            def files() -> Iterator[IO[bytes]]:
                """One by one, since a client may leave at any time."""
                for job in batch:
                    for upload in job.uploads:
                        if job.is_wanted and not upload.error:
                            asked.append(upload)
                            yield upload.file

            answers = [*revision.classifier.answer_each(files(), batch[0].explain)]
            found = dict(zip(map(id, asked), answers, strict=True))
            for job in batch:
                job.result = (
                    revision,
                    [found.get(id(x), FewShotError(x.error)) for x in job.uploads],
                )
        except Exception as error:
            if len(batch) == 1:
                batch[0].result = error
            for job in batch:  # Alone, so that only the request at fault fails.
                if job.result is None:
                    self._run(revision, [job])
