"""Fetching the data sets' official archives."""

import tempfile
from pathlib import Path

import pooch

from few_shot.errors import FewShotError
from few_shot.storage import write_atomically

OFFICIAL_URL = "https://github.com/brendenlake/omniglot/raw/master/python/"
# Checked on download only. An archive already at hand may be repacked, and is judged by content.
SHA256 = {
    "images_background.zip": "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
    "images_evaluation.zip": "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
    "all_runs.zip": "437c1eeab0af8484112e1b4cc0f3d541ec727f7c47b9b202da738af9dfd6c325",
    "cifar-100-binary.tar.gz": "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
}
_ELSEWHERE = {
    "all_runs.zip": OFFICIAL_URL + "one-shot-classification/",
    "cifar-100-binary.tar.gz": "https://www.cs.toronto.edu/~kriz/",
}


def download_archive(target: Path, mirror: str | None = None) -> Path:
    """Fetch the archive named as `target` is. It appears there only if its checksum is right."""
    official = _ELSEWHERE.get(target.name, OFFICIAL_URL)
    url = f"{(mirror or official).rstrip('/')}/{target.name}"
    try:
        # Not straight to `target`, since pooch's files are readable by their owner alone.
        with tempfile.TemporaryDirectory() as folder:
            checksum = f"sha256:{SHA256[target.name]}"
            file = pooch.retrieve(url, checksum, target.name, folder, progressbar=True)
            content = Path(file).read_bytes()
    except (OSError, ValueError) as error:  # ValueError: a wrong checksum, or no URL.
        raise FewShotError(
            f"Cannot download {url}: {str(error).rstrip('.')}. Try again, name another source "
            f"with --mirror URL, or fetch the file yourself and put it in {target.parent}."
        ) from error
    write_atomically(target, content)
    return target
