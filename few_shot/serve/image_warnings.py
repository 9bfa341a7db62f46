"""What the log says of images that do not suit the model. Those at the page see no log."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from few_shot.text import as_text

_LOGS = ("few_shot.embed.encoder", "few_shot.gallery.learning")
_MOST_KEPT = 3


class _Keeper(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: deque[str] = deque(maxlen=_MOST_KEPT)

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(as_text(record.getMessage()).removeprefix("Warning: "))


@contextmanager
def image_warnings() -> Iterator[Sequence[str]]:
    """The latest ones, as they come."""
    keeper = _Keeper()
    with ExitStack() as stack:
        for log in map(logging.getLogger, _LOGS):
            log.addHandler(keeper)
            stack.callback(log.removeHandler, keeper)
        yield keeper.messages
