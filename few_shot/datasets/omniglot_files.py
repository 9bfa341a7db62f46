"""Finding and reading Omniglot: zipped, unpacked, or as the tree that `prepare` writes."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sized
from pathlib import Path, PurePosixPath

from few_shot.datasets.cache import cached_classes, read_class_files, read_classes
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.files import is_image_name, list_folders, list_images
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings, prepare_pixels
from few_shot.images.sources import file_stamps

SUBSETS = ("background", "evaluation")
CHARACTERS = {"background": 964, "evaluation": 659}
DRAWINGS = 20
TREE_SETTINGS = ImageSettings("glyph", 28, 1)


def archive_path(data: Path, subset: str) -> Path:
    return data / "Omniglot_Raw" / f"images_{subset}.zip"


def tree_path(data: Path, subset: str) -> Path:
    return data / "Omniglot" / f"images_{subset}"


def find_original(data: Path, subset: str) -> Path | None:
    """The archive of `subset`, else the folder that it was unpacked to, else None."""
    archive = archive_path(data, subset)
    return next((path for path in (archive, archive.with_suffix("")) if path.exists()), None)


def find_subset(data: Path, subset: str, settings: ImageSettings) -> Path:
    """Where to read `subset` from. The originals come first, as they serve every size."""
    if original := find_original(data, subset):
        return original
    tree = tree_path(data, subset)
    if not tree.is_dir():
        raise FewShotError(
            f"Omniglot is missing: there is no {archive_path(data, subset)}. "
            "Run `few-shot prepare` to download it (16 MB). "
            "If you have it elsewhere, set DATA_PATH to the folder that "
            "holds Omniglot_Raw, with --data DIR or the environment variable FEW_SHOT_DATA. "
            "To try the package without data, use --dataset glyphs."
        )
    kind = "tidied" if settings.tidy else settings.style
    if (kind, settings.size) != (TREE_SETTINGS.style, TREE_SETTINGS.size):
        raise FewShotError(
            f"{tree} holds 28×28 glyphs, and {settings.size}×{settings.size} {kind} "
            "images need the original archives. Run `few-shot prepare` to download them."
        )
    return tree


def read_subset(source: Path, subset: str, settings: ImageSettings) -> ClassSet:
    """The unrotated characters in an archive or a folder, by name, with drawings by drawer."""
    label = f"omniglot-{subset}"
    try:
        if source.is_dir():
            files = _files_by_character(source)
            _check_complete(files, subset)
            return read_class_files(label, files, settings)
        stamps = file_stamps([source])
        return cached_classes(label, stamps, settings, lambda: _unzip(source, subset, settings))
    except PermissionError as error:
        raise FewShotError(f"Cannot read {source}. Check its permissions.") from error
    # zipfile raises RuntimeError for a member that seems encrypted or oddly compressed.
    except (ValueError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise FewShotError(
            f"{source} is damaged or incomplete. Delete it and run `few-shot prepare` to get it "
            f"again. The cause: {error}"
        ) from error


def drawing_names(source: Path) -> list[str]:
    """The file name of each image that `read_subset` returned, in the same order."""
    if source.is_dir():
        return [file.name for files in _files_by_character(source).values() for file in files]
    with zipfile.ZipFile(source) as archive:
        characters = _members_by_character(archive).values()
    return [PurePosixPath(member).name for members in characters for member in members]


def _unzip(file: Path, subset: str, settings: ImageSettings) -> ClassSet:
    with zipfile.ZipFile(file) as archive:
        members = _members_by_character(archive)
        _check_complete(members, subset)
        return read_classes(
            f"Reading {file.name}",
            members,
            settings,
            lambda member: prepare_pixels(archive.open(member), settings),
        )


def _members_by_character(archive: zipfile.ZipFile) -> dict[str, list[str]]:
    members = defaultdict(list)
    for member in sorted(archive.namelist()):
        if is_image_name(path := PurePosixPath(member)):
            members["/".join(path.parts[-3:-1])].append(member)
    return dict(sorted(members.items()))


def _files_by_character(folder: Path) -> dict[str, list[Path]]:
    """Of a prepared tree, only the folders at angle 0 are read: rotating arrays is quicker."""
    files = defaultdict(list)
    for child in list_folders(folder):
        if child.suffix not in (".90", ".180", ".270"):
            for file in list_images(child):
                alphabet, character = file.parts[-3:-1]
                files[f"{alphabet.removesuffix('.0')}/{character}"].append(file)
    return dict(sorted(files.items()))


def _check_complete(characters: Mapping[str, Sized], subset: str) -> None:
    """Scores on a part of Omniglot would pass for scores on all of it."""
    if len(characters) != CHARACTERS[subset]:
        raise FewShotError(f"it has {len(characters)} characters, not {CHARACTERS[subset]}.")
    for name, drawings in characters.items():
        if len(drawings) != DRAWINGS:
            raise FewShotError(f"{name} has {len(drawings)} drawings, not {DRAWINGS}.")
