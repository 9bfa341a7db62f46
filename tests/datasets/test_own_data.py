import json
import logging
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from few_shot import FewShotError
from few_shot.datasets import load_splits, prepare_image
from few_shot.datasets.summary import report_parts
from tests.datasets.folders import (
    SMALL,
    fingerprints_of,
    load,
    names_of,
    numbered,
    parts_of,
    write_classes,
    zipped,
)

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def ten(tmp_path):
    return write_classes(tmp_path / "data", numbered(range(10)))


@pytest.mark.parametrize(("count", "sizes"), [(6, [2, 2, 2]), (20, [10, 5, 5]), (40, [24, 8, 8])])
def test_classes_are_split_by_seed(tmp_path, count, sizes):
    root = write_classes(tmp_path / "data", numbered(range(count), images=2))
    names = names_of(load(root))
    assert [len(part) for part in names.values()] == sizes
    assert len({name for part in names.values() for name in part}) == count
    assert names == names_of(load(root, seed=0)) != names_of(load(root, seed=1))


def test_images_are_those_that_predict_would_see(ten):
    test = load(ten).part("test")
    np.testing.assert_array_equal(
        test.images(4), prepare_image(ten / test.names[1] / "1.png", SMALL)
    )


def test_part_folders_are_followed_and_missing_ones_come_from_train(tmp_path):
    root = write_classes(tmp_path / "d", numbered(range(5), "Train/") | numbered([7, 8], "TEST/"))
    names = names_of(load(root))
    assert names["test"] == ["c07", "c08"]
    assert (len(names["train"]), len(names["val"])) == (3, 2)
    write_classes(root, numbered([5, 6], "valid/"))
    assert names_of(load(root, seed=3)) == {
        "train": list(numbered(range(5))),
        "val": ["c05", "c06"],
        "test": ["c07", "c08"],
    }


def test_a_class_may_be_called_train(tmp_path):
    root = write_classes(tmp_path / "vehicles", {"train": 2, "bus": 2, "test": 2})
    assert load(root, "all").part("test").names == ("bus", "test", "train")


def test_a_zip_gives_what_its_folder_gives(ten, tmp_path):
    write_classes(ten, {"café 汉字": 2, "c00/deeper": 1, "__MACOSX/c00": 2, ".hidden": 2})
    (ten / "c01/notes.txt").write_text("not an image")
    expected = load(ten)
    assert sum(map(len, expected.class_split.values())) == 11
    for rename in (
        str,
        lambda name: unicodedata.normalize("NFD", name),
        lambda name: "outer/" + name,
        lambda name: name.replace("/", "\\") if "." in name[-4:] else name,
    ):
        splits = load(zipped(ten, tmp_path / "data.zip", rename))
        assert fingerprints_of(splits) == fingerprints_of(expected)
        assert splits.class_split == expected.class_split


def test_utf8_names_in_a_zip_that_does_not_declare_them(tmp_path):
    archive = zipped(write_classes(tmp_path / "d", {"cafXX": 2, "tea": 2}), tmp_path / "d.zip")
    archive.write_bytes(archive.read_bytes().replace(b"cafXX", "café".encode()))
    assert load(archive, "all").part("test").names == ("café", "tea")


@pytest.mark.parametrize("as_zip", [False, True])
def test_what_is_left_out_is_named(ten, tmp_path, caplog, as_zip):
    write_classes(ten, {"bare": 0, "tiny": 2, ".": 1})
    (ten / "c00/camera.NEF").write_text("")
    splits = load(zipped(ten, tmp_path / "data.zip") if as_zip else ten, min_images=3)
    assert sum(len(part.pixels) for part in parts_of(splits).values()) == 30
    for words in ("'bare'", "fewer than 3 images: 'tiny' (2)", "0.png'", "camera.NEF"):
        assert words in caplog.text


def test_the_summary_lists_classes_and_images_in_two_parts(ten, caplog):
    caplog.set_level(logging.INFO)
    report_parts(load(ten), parts_of(load(ten)))
    assert "train: 6 classes, 18 images" in caplog.text
    assert all(f"'{name}' (3)" in " ".join(caplog.text.split()) for name in numbered(range(10)))
    assert "two parts" not in caplog.text
    names = names_of(load(ten))
    original, copy = f"{names['train'][1]}/2.png", f"{names['test'][0]}/copy.bmp"
    Image.open(ten / original).save(ten / copy)
    report_parts(load(ten), parts_of(load(ten)))
    assert f"'{original}' (train) and '{copy}' (test)" in caplog.text


def test_a_stored_split_outlasts_a_move_and_new_files(ten, tmp_path, caplog):
    first = load(ten, seed=5)
    names, stored = names_of(first), json.loads(json.dumps(first.class_split))
    moved = write_classes(ten.rename(tmp_path / "moved"), numbered(range(10, 20)))
    Image.new("RGB", (8, 8)).save(moved / names["train"][0] / "!first.png")
    again = load(moved, stored=stored, for_scoring=True)
    assert (again.split, names_of(again), again.class_split) == ("standard", names, stored)
    assert "not in the run's split: 'c10'" in caplog.text
    everything = load(moved, "all", stored=stored).part("test")
    assert set(stored["train"].values()) < set(everything.origins)


def test_another_data_set_with_the_same_names_is_all_new(ten, tmp_path):
    trained = load(ten)
    other = write_classes(tmp_path / "elsewhere/data", numbered(range(10)), theme="other")
    splits = load(other, stored=trained.class_split, for_scoring=True)
    assert (splits.split, len(splits.part("test"))) == ("all", 10)
    assert not set(trained.part("train").origins) & set(splits.part("test").origins)
    with pytest.raises(FewShotError, match="no usable val classes"):
        splits.part("val")


def test_a_copy_of_a_trained_class_keeps_its_origin(ten, tmp_path):
    copy = shutil.copytree(ten, tmp_path / "copy")
    assert set(load(ten).part("train").origins) < set(load(copy, "all").part("test").origins)


def test_parts_that_share_classes_can_be_scored_but_not_trained_on(tmp_path):
    root = write_classes(tmp_path / "d", numbered(range(6), "train/") | numbered(range(6), "test/"))
    assert load(root, for_scoring=True).part("test").counts.tolist() == [3] * 6
    with pytest.raises(FewShotError, match=r"share the class.*'c0"):
        load(root).part("train")
    trained = load(root / "train")
    scored = load(root, stored=trained.class_split, for_scoring=True).part("test")
    assert set(trained.part("train").origins) < set(scored.origins)


def test_a_changed_image_is_read_again(ten, tmp_path):
    def first_image():
        return [
            load(source, "all").part("test").pixels[0].any()
            for source in (ten, zipped(ten, tmp_path / "data.zip"))
        ]

    assert first_image() == [True, True]
    Image.new("RGB", (8, 8)).save(ten / "c00/0.png")
    assert first_image() == [False, False]


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"a": 0}, "no images"),
        ({".": 3}, "no class folders"),
        ({"a": 3}, "only one class, 'a'"),
        (numbered(range(5)), "5 usable classes .* takes 6"),
        (numbered([0], "val/") | numbered([1], "valid/"), "both val and valid"),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, counts, message):
    with pytest.raises(FewShotError, match=message):
        load(write_classes(tmp_path / "data", counts))


def test_bad_paths_and_damaged_files_are_named(ten, tmp_path):
    for nothing in ("", "omniglott", tmp_path / "nowhere"):
        with pytest.raises(FewShotError, match="folder or zip that exists"):
            load(nothing)
    whole = zipped(ten, tmp_path / "data.zip").read_bytes()
    (tmp_path / "cut.zip").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(FewShotError, match=r"cut\.zip as a zip"):
        load(tmp_path / "cut.zip")
    (ten / "c03/1.png").write_text("damaged")
    for source in (ten, zipped(ten, tmp_path / "data.zip")):
        with pytest.raises(FewShotError, match=r"c03.1\.png"):
            load(source, "all").part("test")


def test_the_sample_data_sets(shared):
    flowers = load_splits(shared / "data/flowers.zip")
    assert [len(part) for part in flowers.class_split.values()] == [51, 26, 25]
    steel = load_splits(shared / "data/steel_defects.zip", for_scoring=True).part("test")
    assert (steel.counts.tolist(), steel.settings.shape) == ([60] * 6, (3, 84, 84))
