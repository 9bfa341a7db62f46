"""Reading the next files while the network works on those before."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from few_shot.images.sources import FileSource, ImageSource
from few_shot.kernels.threads import thread_count

Result = TypeVar("Result")

_MOST_THREADS = 4  # Each may hold a whole photo.
_MOST_AHEAD = 8


def ahead(
    read: Callable[[ImageSource], Result], sources: Iterable[ImageSource]
) -> Iterator[Callable[[], Result]]:
    """For each source in turn, a function that returns what `read` makes of it, or raises.

    Only a list of files is read ahead. A camera may hand over the same buffer every time, and a
    generator may not expect another thread.
    """
    files = isinstance(sources, Sequence) and len(sources) > 1
    if not (files and all(isinstance(x, FileSource) for x in sources) and thread_count() > 1):
        yield from (partial(read, source) for source in sources)
        return
    pool = ThreadPoolExecutor(min(thread_count(), _MOST_THREADS), "few-shot-read")
    begun: deque[Future[Result]] = deque()
    try:
        for source in sources:
            begun.append(pool.submit(read, source))
            if len(begun) > _MOST_AHEAD:
                yield begun.popleft().result
        yield from (each.result for each in begun)
        pool.shutdown()  # The caller may still be waiting for the last.
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
