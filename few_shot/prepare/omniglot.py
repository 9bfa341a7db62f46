"""The steps of `few-shot prepare`."""

import logging
import os
from pathlib import Path

from few_shot.datasets.omniglot_files import (
    SUBSETS,
    TREE_SETTINGS,
    archive_path,
    drawing_names,
    find_original,
    read_subset,
    tree_path,
)
from few_shot.datasets.omniglot_runs import runs_path
from few_shot.prepare.download import download_archive
from few_shot.prepare.tree import write_tree
from few_shot.settings import data_path

log = logging.getLogger(__name__)


def prepare_omniglot(
    data: str | os.PathLike[str] | None = None,
    *,
    mirror: str | None = None,
    tree: bool = True,
    runs: bool = False,
) -> Path:
    """Make Omniglot ready under `data` (default: DATA_PATH), and return that folder.

    Archives that are missing come from `mirror`, or from the official address. With `tree`, the
    rotated images are written too. A second call mends what differs and leaves the rest alone.
    `runs` also fetches Lake's fixed runs.
    """
    folder = data_path(data)
    sources = {
        subset: find_original(folder, subset)
        or download_archive(archive_path(folder, subset), mirror)
        for subset in SUBSETS
    }
    if runs and not runs_path(folder).exists():
        download_archive(runs_path(folder), mirror)
    # Both are read before anything is written, so that a damaged one leaves no half of a tree.
    subsets = {subset: read_subset(sources[subset], subset, TREE_SETTINGS) for subset in SUBSETS}
    if tree:
        for subset, characters in subsets.items():
            root = tree_path(folder, subset)
            written = write_tree(root, characters, drawing_names(sources[subset]))
            log.info("%s: %d characters, %d files written", root, len(characters), written)
    return folder
