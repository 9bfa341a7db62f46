"""Standard output, whose reader may leave early, as `head` does."""

import os
from typing import TextIO

from few_shot.errors import FewShotError


class Output:
    def __init__(self, stream: TextIO) -> None:
        self.stream, self.encoding = stream, stream.encoding or "utf-8"
        self.abandoned = False

    def write(self, text: str) -> None:
        try:
            self.stream.write(text)
            self.stream.flush()
        except OSError as error:
            # Or Python would fail again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())
            self.abandoned = True
            if not isinstance(error, BrokenPipeError):
                raise FewShotError(
                    f"Cannot print the answers: {error.strerror}. Check where the output goes."
                ) from error
