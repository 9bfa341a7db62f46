"""Copies of the labelled images, as a new data set."""

import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from few_shot.errors import DiskError, FewShotError
from few_shot.predict.layouts import LAYOUTS, held_out, plan
from few_shot.storage import remove_leftovers, require_writable

if TYPE_CHECKING:
    from few_shot.gallery.gallery import Gallery

log = logging.getLogger(__name__)


class SetWriter:
    """It is made before any image is read, so that a wrong flag wastes no wait."""

    def __init__(self, folder: Path, layout: str | None, share: float | None) -> None:
        self.folder, self.layout = folder, layout or "folders"
        self.share = LAYOUTS[self.layout] if share is None else share
        if not 0 <= self.share < 1:
            raise FewShotError(f"--val-share must be from 0 to under 1, such as 0.2, not {share}.")
        if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
            raise FewShotError(f"--write makes a new folder, and {folder} exists. Give another.")
        require_writable(folder)
        self._rows: list[tuple[str, Any, Any]] = []
        self._unknown = 0

    def add(self, path: str, image: Any, answer: Any) -> None:
        """From an Embedding, and its Answer or Finding."""
        if getattr(answer, "rejected", False):
            self._unknown += 1
        else:
            self._rows.append(
                (path, answer.label, image._replace(surface=None) if self.share else None)
            )

    def finish(self, gallery: "Gallery") -> None:
        if not self._rows:
            raise FewShotError(f"No image got a class, so {self.folder} was not written.")
        paths, labels, images = zip(*self._rows, strict=True)
        groups = _groups_of(gallery, paths, images) if self.share else range(len(paths))
        targets, lists = plan(
            paths, labels, is_val := held_out(labels, groups, self.share), self.layout
        )
        real = self.folder.resolve()
        partial = real.with_name(f".{real.name}.{os.getpid()}.partial")
        try:
            remove_leftovers(real)
            for path, target in zip(paths, targets, strict=True):
                (partial / target).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, partial / target)
            for name, text in lists.items():
                (partial / name).write_text(text, "utf-8", newline="")
            if real.exists():
                shutil.copymode(real, partial)
                real.rmdir()
            partial.rename(real)
        except OSError as error:
            raise DiskError(
                f"Cannot write {self.folder}: {error}. Check the disk's room."
            ) from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        log.info(
            "Copied %d image(s) to %s%s.%s",
            len(paths),
            self.folder,
            f", {sum(is_val)} of them for validation" * bool(self.share),
            f" {self._unknown} are unknown, and were left out." * bool(self._unknown),
        )


def _groups_of(gallery: "Gallery", paths: Sequence[str], images: Sequence[Any]) -> Sequence[int]:
    from few_shot.gallery.copies import CopyFinder, sketched

    found = sketched(gallery.encoder.each_vector(images), gallery.scale)
    return CopyFinder(found, lambda index: gallery.encoder.picture(paths[index])).groups().tolist()
