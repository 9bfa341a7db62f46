"""Requests that arrive while the model is busy go through it together."""

from collections import deque
from dataclasses import dataclass

from few_shot.errors import FewShotError
from few_shot.predict.answers import Answer
from few_shot.serve.gallery import Gallery, Revision
from few_shot.serve.lanes import Lane
from few_shot.serve.uploads import Upload

# A batch takes no further request once it has this many images, since all of them wait for it.
_ENOUGH_IMAGES = 64

Answers = list[Answer | FewShotError]


@dataclass(eq=False)
class _Job:
    uploads: list[Upload]
    explain: int
    result: tuple[Revision, Answers] | Exception | None = None


class Batcher:
    """No request waits for others to arrive."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery, self._lane = gallery, Lane("predict")
        self._waiting: deque[_Job] = deque()

    async def answer(self, uploads: list[Upload], explain: int) -> tuple[Revision, Answers]:
        self._waiting.append(job := _Job(uploads, explain))
        return await self._lane.run(self._finish, job)

    def _finish(self, job: _Job) -> tuple[Revision, Answers]:
        """An earlier request's batch may have done it already."""
        while job.result is None:
            revision = self._gallery.now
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
            files = [each.file for job in batch for each in job.uploads if not each.error]
            found = revision.classifier.answer_each(files, batch[0].explain)
            for job in batch:
                answers = [FewShotError(x.error) if x.error else next(found) for x in job.uploads]
                job.result = revision, answers
        except Exception as error:
            if len(batch) == 1:
                batch[0].result = error
            for job in batch:  # Alone, so that only the request at fault fails.
                if job.result is None:
                    self._run(revision, [job])
