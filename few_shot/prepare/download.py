"""Fetching Omniglot's official archives."""

from pathlib import Path

import pooch

from few_shot.errors import FewShotError

OFFICIAL_URL = "https://github.com/brendenlake/omniglot/raw/master/python/"
# Checked on download only. An archive already at hand may be repacked, and is judged by content.
SHA256 = {
    "images_background.zip": "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
    "images_evaluation.zip": "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
}


def download_archive(target: Path, mirror: str | None = None) -> Path:
    """Fetch the archive named as `target` is. It appears there only if its checksum is right."""
    url = f"{(mirror or OFFICIAL_URL).rstrip('/')}/{target.name}"
    try:
        pooch.retrieve(
            url, f"sha256:{SHA256[target.name]}", target.name, target.parent, progressbar=True
        )
    except (OSError, ValueError) as error:  # ValueError: a wrong checksum, or no URL.
        # Network errors are OSErrors too, but only the file system's carry a number.
        remedy = (
            "Choose a writable folder on a disk with free space, with --data DIR or FEW_SHOT_DATA."
            if getattr(error, "errno", None)
            else "Try again, name another source with --mirror URL, or put the file there yourself."
        )
        raise FewShotError(
            f"Cannot download {url} to {target.parent}: {str(error).rstrip('.')}. {remedy}"
        ) from error
    return target
