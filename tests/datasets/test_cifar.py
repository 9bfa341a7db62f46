"""CIFAR-FS and FC100, on a small file in CIFAR-100's format."""

import tarfile

import numpy as np
import pytest

from few_shot import FewShotError
from few_shot.datasets import cifar, load_splits
from few_shot.prepare import download
from few_shot.prepare.__main__ import main

HELD = sorted({x for parts in cifar.HELD_OUT.values() for s in parts.values() for x in s.split()})
NAMES = sorted(HELD + [f"other{number}" for number in range(100 - len(HELD))])


@pytest.fixture
def unpacked(tmp_path, monkeypatch):
    """Two images a class. Red holds the class's number, green the row, and blue the column."""
    monkeypatch.setattr(cifar, "_IMAGES_A_CLASS", 2)
    folder = tmp_path / "unpacked" / "cifar-100-binary"
    folder.mkdir(parents=True)
    rows, columns = np.indices((32, 32), np.uint8)
    records = b"".join(
        bytes([0, number]) + bytes([number]) * 1024 + rows.tobytes() + columns.tobytes()
        for number in range(100)
    )
    (folder / "train.bin").write_bytes(records)
    (folder / "test.bin").write_bytes(records)
    (folder / "fine_label_names.txt").write_text("\n".join(NAMES) + "\n\n")
    return folder


@pytest.mark.parametrize(("name", "sizes"), [("cifar-fs", [64, 16, 20]), ("fc100", [60, 20, 20])])
def test_the_parts_share_out_all_the_classes(unpacked, name, sizes):
    splits = load_splits(name, data=unpacked.parent)
    parts = [splits.part(part).names for part in ("train", "val", "test")]
    assert [len(part) for part in parts] == sizes
    assert sorted(x for part in parts for x in part) == NAMES


def test_the_archive_gives_the_folders_pixels(unpacked, tmp_path):
    with tarfile.open(tmp_path / cifar.ARCHIVE, "w:gz") as archive:
        archive.add(unpacked, unpacked.name)
    packed, loose = (
        load_splits("cifar-fs", data=x).part("test") for x in (tmp_path, unpacked.parent)
    )
    np.testing.assert_array_equal(packed.pixels, loose.pixels)
    assert packed.names[0] == "baby"
    assert packed.pixels[0][:, 3, 7].tolist() == [NAMES.index("baby"), 3, 7]


def test_a_cut_file_is_refused(unpacked):
    (unpacked / "test.bin").write_bytes((unpacked / "test.bin").read_bytes()[: 3074 * 50])
    with pytest.raises(FewShotError, match=r"not the whole of CIFAR-100.*few-shot prepare"):
        load_splits("fc100", data=unpacked.parent).part("val")


def test_missing_data_names_the_command(tmp_path):
    with pytest.raises(FewShotError, match="few-shot prepare --dataset fc100"):
        load_splits("fc100", data=tmp_path)


def test_prepare_downloads_the_archive_once(unpacked, tmp_path, monkeypatch):
    asked = []

    def retrieve(url, checksum, name, folder, progressbar):
        asked.append((url, checksum))
        with tarfile.open(f"{folder}/{name}", "w:gz") as archive:
            archive.add(unpacked, unpacked.name)
        return archive.name

    monkeypatch.setattr(download.pooch, "retrieve", retrieve)
    for name in "cifar-fs", "fc100":
        assert main(["--dataset", name, "--data", str(tmp_path / "new")]) == 0
    sha256 = download.SHA256[cifar.ARCHIVE]
    assert asked == [(f"https://www.cs.toronto.edu/~kriz/{cifar.ARCHIVE}", f"sha256:{sha256}")]
    assert len(load_splits("fc100", data=tmp_path / "new").part("val")) == 20
