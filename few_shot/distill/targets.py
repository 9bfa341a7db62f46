"""What is refused before any model is loaded."""

from pathlib import Path

from few_shot.checkpoints.container import require_replaceable
from few_shot.errors import FewShotError
from few_shot.storage import require_writable


def check_bounds(image_size: int | None, max_size: float | None, epochs: int | None) -> None:
    for flag, value, least, most in [
        ("--image-size", image_size, 32, 512),
        ("--max-size", max_size, 0.1, 10_000),
        ("--epochs", epochs, 1, 10_000),
    ]:
        if value is not None and not least <= value <= most:
            raise FewShotError(f"{flag} must be from {least} to {most:,}, not {value}.")


def require_free(out: Path, overwrite: bool) -> None:
    if out.is_dir():
        raise FewShotError(f"--out {out} is a folder. Name a file, as in small.classifier.")
    require_replaceable(out, "--out")
    require_writable(out)
    if out.exists() and out.stat().st_size and not overwrite:
        raise FewShotError(
            f"{out} exists, and may have edits. Give another name, or add --overwrite "
            "(overwrite=True in Python)."
        )
