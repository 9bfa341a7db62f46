import shutil
import zipfile

import numpy as np
import pytest

from few_shot import FewShotError
from few_shot.datasets import ImageSettings, load_splits, omniglot_files
from few_shot.datasets.splits import PARTS
from few_shot.images.preparing import prepare_pixels
from few_shot.prepare import prepare_omniglot
from tests.datasets.miniature import DRAWINGS, drawing


def fingerprints(data):
    splits = load_splits("omniglot", data=data)
    return [splits.part(part).fingerprint() for part in PARTS]


@pytest.mark.parametrize("size", [28, 40])
def test_drawings_come_in_drawer_order_at_any_size(small_omniglot, size):
    settings = ImageSettings(size=size)
    test = load_splits("omniglot", "standard", settings, small_omniglot).part("test", rotate=False)
    assert test.names == ("Gurmukhi/character41", "Gurmukhi/character42")
    drawings = [drawing(name, drawer) for name in test.names for drawer in range(DRAWINGS)]
    np.testing.assert_array_equal(test.pixels, [prepare_pixels(one, settings) for one in drawings])


def test_the_splits_differ_in_armenian_and_gurmukhi(small_omniglot):
    def origins(split):
        splits = load_splits("omniglot", split, data=small_omniglot)
        return [[name[:3] + name[-2:] for name in splits.part(part, False).names] for part in PARTS]

    assert origins("standard") == [["Arm01", "Gre01"], ["Ben01"], ["Gur41", "Gur42"]]
    assert origins("vinyals") == [["Gre01", "Gur41"], ["Arm01", "Ben01"], ["Gur42"]]


@pytest.mark.parametrize("into_own_folder", [False, True])
def test_unpacked_archives_give_the_same_pixels(small_omniglot, into_own_folder):
    expected = fingerprints(small_omniglot)
    for archive in list((small_omniglot / "Omniglot_Raw").iterdir()):
        shutil.unpack_archive(
            archive, archive.with_suffix("") if into_own_folder else archive.parent
        )
        archive.unlink()
    assert fingerprints(small_omniglot) == expected


def test_a_prepared_tree_gives_the_same_pixels_but_no_other_size(small_omniglot):
    expected = fingerprints(small_omniglot)
    prepare_omniglot(small_omniglot)
    shutil.rmtree(small_omniglot / "Omniglot_Raw")
    assert fingerprints(small_omniglot) == expected
    with pytest.raises(FewShotError, match="need the original archives"):
        load_splits("omniglot", settings=ImageSettings(size=40), data=small_omniglot)


def test_a_later_start_decodes_nothing_and_data_is_only_read(small_omniglot, monkeypatch):
    before = sorted(small_omniglot.rglob("*"))
    expected = fingerprints(small_omniglot)
    monkeypatch.setattr(omniglot_files, "prepare_pixels", lambda *_: pytest.fail("decoded"))
    assert fingerprints(small_omniglot) == expected
    assert sorted(small_omniglot.rglob("*")) == before


def test_missing_data_names_the_remedies(tmp_path):
    with pytest.raises(FewShotError, match=r"few-shot prepare.*--data DIR.*FEW_SHOT_DATA"):
        load_splits("omniglot", data=tmp_path)


@pytest.mark.parametrize("damage", ["truncated", "flipped", "extra drawing", "other content"])
def test_a_damaged_archive_is_named_even_after_caching(small_omniglot, damage):
    fingerprints(small_omniglot)
    file = small_omniglot / "Omniglot_Raw" / "images_evaluation.zip"
    whole = file.read_bytes()
    if damage == "truncated":
        file.write_bytes(whole[: len(whole) // 2])
    elif damage == "flipped":
        file.write_bytes(whole.replace(b"IDAT", b"IDAX", 1) + b"\0")
    else:
        with zipfile.ZipFile(file, "a" if damage == "extra drawing" else "w") as archive:
            archive.writestr("images_evaluation/Gurmukhi/character41/more.png", b"")
    with pytest.raises(FewShotError, match=r"images_evaluation\.zip is damaged.*few-shot prepare"):
        fingerprints(small_omniglot)


def test_unknown_names_list_the_choices():
    with pytest.raises(FewShotError, match="omniglot, glyphs, miniImageNet"):
        load_splits("mnist")
    with pytest.raises(FewShotError, match="--split standard"):
        load_splits("glyphs", "vinyals")
    with pytest.raises(FewShotError, match="train, val, test"):
        load_splits("glyphs").part("dev")


@pytest.mark.parametrize(
    ("split", "sizes"), [("standard", [857, 107, 659]), ("vinyals", [1028, 172, 423])]
)
def test_real_splits_share_no_character(omniglot_data, split, sizes):
    splits = load_splits("omniglot", split, data=omniglot_data)
    parts = [splits.part(part) for part in PARTS]
    assert [len(part) for part in parts] == [4 * size for size in sizes]
    assert len({origin for part in parts for origin in part.origins}) == sum(sizes)
    assert all((part.counts == 20).all() and part.pixels.mean() > 200 for part in parts)


@pytest.mark.parametrize("part", PARTS)
def test_the_vinyals_split_is_the_published_list(omniglot_data, shared, part):
    listed = (shared / "data" / "splits" / f"vinyals_{part}.txt").read_text().split()
    classes = load_splits("omniglot", "vinyals", data=omniglot_data).part(part)
    assert set(classes.origins) == set(listed)
