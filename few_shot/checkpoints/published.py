"""The models that come with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def published_models() -> dict[str, Path]:
    """Each name's file: inside an installed package, or beside it in a checkout."""
    folder = _PACKAGE / "pretrained"
    if not folder.is_dir():
        folder = _PACKAGE.parent / "pretrained"
    return {path.stem: path for path in sorted(folder.glob("*.safetensors"))}
