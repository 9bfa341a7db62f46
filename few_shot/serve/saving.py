"""The classifier file of a running server, which no other writer may lose edits to."""

import glob
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from few_shot.errors import FewShotError
from few_shot.serve.limits import Refusal

if TYPE_CHECKING:
    from few_shot.predict.classifier import Classifier


class SaveFile:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()  # A link stays a link.
        self._lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=0)

    def __enter__(self) -> "SaveFile":
        try:
            self._lock.acquire()
        except Timeout as error:
            raise FewShotError(
                f"Another server is saving to {self.path}. Stop it, or give another --save FILE "
                "or --read-only."
            ) from error
        except OSError as error:
            raise FewShotError(
                f"Cannot write beside {self.path}: {error.strerror}. Give another --save FILE, "
                "or --read-only."
            ) from error
        for left_by_a_kill in self.path.parent.glob(f".{glob.escape(self.path.name)}.*.partial"):
            with suppress(OSError):
                left_by_a_kill.unlink()
        self._known = self._stamp()
        return self

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def write(self, classifier: "Classifier") -> None:
        if self._stamp() not in (self._known, None):
            raise Refusal(
                409,
                f"Another program has changed {self.path.name}, and this edit would undo that. "
                "Restart the server to go on from the file.",
            )
        try:
            classifier.save(self.path)
        except FewShotError as error:
            raise Refusal(507, f"The edit was not made. {error}") from error
        self._known = self._stamp()

    def _stamp(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns
