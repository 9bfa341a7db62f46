"""Ctrl-C and SIGTERM as one exception, wherever they strike."""

import signal
import threading
from types import FrameType

from few_shot.callbacks.base import Callback, Logs


class StopSignals(Callback):
    """Inside the `with` block, either signal ends in KeyboardInterrupt, and sets `received`.

    The exception is raised at once. Native code on the way up may swallow it or turn it into
    another, so it is raised again after the step, as a callback, and on leaving the block.
    Enter the block after importing Paddle, which installs a SIGTERM handler of its own.
    """

    received: int | None = None

    def __enter__(self) -> "StopSignals":
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
        self._previous = {number: signal.signal(number, self._stop) for number in numbers}
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if kind and self.received:
            raise KeyboardInterrupt

    def on_batch_end(self, batch: int, logs: Logs) -> None:
        if self.received:
            raise KeyboardInterrupt

    def _stop(self, number: int, frame: FrameType | None) -> None:
        self.received = number
        raise KeyboardInterrupt
