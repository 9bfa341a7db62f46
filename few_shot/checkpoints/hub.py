"""Files from the Hugging Face Hub: whole, or one tower of a file of weights."""

import json
import logging
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from few_shot.checkpoints.mapped import header_of
from few_shot.errors import FewShotError
from few_shot.storage import atomic_path

PREFIX = "hf:"

_OFFICIAL = "https://huggingface.co"
_BYTES_AT_ONCE = 32 << 20


class Repository(NamedTuple):
    name: str
    revision: str = "main"
    is_public: bool = False  # known to be, so that it needs no token

    @classmethod
    def parse(cls, source: str, is_public: bool = False) -> "Repository":
        name, _, revision = source.removeprefix(PREFIX).partition("@")
        return cls(name, revision or "main", is_public)

    def address_of(self, file: str) -> str:
        return f"{_OFFICIAL}/{self.name}/resolve/{self.revision}/{file}"

    def cached(self, file: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(self.name, file, revision=self.revision)
        return Path(found) if isinstance(found, str) else None

    def download(self, file: str, remedy: str = "") -> Path:
        """From the Hub's cache, or else into it. The user's token goes to the Hub alone."""
        from huggingface_hub import constants, hf_hub_download

        _quieten()
        token = None if constants.ENDPOINT == _OFFICIAL and not self.is_public else False
        try:
            return Path(hf_hub_download(self.name, file, revision=self.revision, token=token))
        except Exception as error:  # The Hub and its HTTP client share no type of error.
            cause = "Check the network, or set HF_ENDPOINT to a mirror of the Hugging Face Hub."
            cause = (
                "Offline mode is on: unset HF_HUB_OFFLINE." if constants.HF_HUB_OFFLINE else cause
            )
            raise FewShotError(
                f"Cannot download {file} of {self.name} ({type(error).__name__}). {cause} {remedy}"
            ) from error

    def tower_file(self, tower: str) -> Path:
        from huggingface_hub import constants

        folder = Path(constants.HF_ASSETS_CACHE, "few-shot-paddle", self.name, self.revision)
        return folder / f"{tower}.safetensors"

    def download_tower(self, file: str, tower: str) -> Path:
        """The weights whose names start with `tower`, as a file of their own."""
        from huggingface_hub import HfFileSystem

        _quieten()
        with HfFileSystem(token=False).open(f"{self.name}@{self.revision}/{file}") as remote:
            size = remote.read(8)
            entries, start = header_of(size + remote.read(int.from_bytes(size, "little")))
            entries = {name: x for name, x in sorted(entries.items()) if name.startswith(tower)}
            first = min(entry["data_offsets"][0] for entry in entries.values())
            total = max(entry["data_offsets"][1] for entry in entries.values()) - first
            for entry in entries.values():
                entry["data_offsets"] = [offset - first for offset in entry["data_offsets"]]
            header = json.dumps(entries, sort_keys=True).encode()
            header += b" " * (-(len(header) + 8) % 64)
            remote.seek(start + first)
            bar = tqdm(desc=tower, total=total, unit="B", unit_scale=True, disable=None)
            with bar, atomic_path(self.tower_file(tower)) as path, path.open("wb") as own:
                own.write(len(header).to_bytes(8, "little") + header)
                for done in range(0, total, _BYTES_AT_ONCE):
                    bar.update(own.write(remote.read(min(_BYTES_AT_ONCE, total - done))))
        return self.tower_file(tower)


def _quieten() -> None:
    """Paddle's handler on the root logger would print a line for each request."""
    for client in "httpx", "httpx2":
        logging.getLogger(client).setLevel(logging.WARNING)
