import shutil

import pytest
from PIL import Image

from few_shot import FewShotError
from few_shot.datasets import load_splits
from few_shot.datasets.splits import PARTS
from tests.datasets.folders import parts_of, write_classes


def test_validation_classes_are_a_fixed_part_of_the_background(small_mini_imagenet):
    splits = load_splits("miniImageNet", data=small_mini_imagenet)
    train, val, test = (splits.part(part) for part in PARTS)
    assert val.names == ("n08", "n09")
    assert sorted(train.names + val.names) == [f"n{number:02}" for number in range(10)]
    assert (test.names, test.counts.tolist()) == (("n10", "n11", "n12"), [2, 3, 2])
    assert test.pixels.shape == (7, 3, 84, 84)


def test_a_changed_photo_is_read_again(small_mini_imagenet):
    def first_test_photo():
        return load_splits("miniImageNet", data=small_mini_imagenet).part("test").pixels[0]

    assert first_test_photo().any()
    Image.new("RGB", (9, 9)).save(small_mini_imagenet / "miniImageNet/images_evaluation/n10/0.jpg")
    assert not first_test_photo().any()


def test_mistakes_in_the_tree_are_named(small_mini_imagenet):
    root = small_mini_imagenet / "miniImageNet"
    (root / "images_evaluation/n10/0.jpg").write_text("damaged")
    with pytest.raises(FewShotError, match=r"0\.jpg"):
        load_splits("miniImageNet", data=small_mini_imagenet).part("test")
    shutil.copytree(root / "images_background/n03", root / "images_evaluation/n03")
    with pytest.raises(FewShotError, match="n03 is in both"):
        load_splits("miniImageNet", data=small_mini_imagenet)
    (root / "images_background/bare").mkdir()
    with pytest.raises(FewShotError, match="bare holds no images"):
        load_splits("miniImageNet", data=small_mini_imagenet)
    with pytest.raises(FewShotError, match="train,val,test"):
        load_splits("miniImageNet", data=root / "nowhere")


def test_a_folder_for_each_part_is_read_without_training_on_a_test_image(tmp_path):
    counts = {"train/a": 3, "train/b": 3, "val/c": 2, "test/d": 2}
    root = write_classes(tmp_path / "miniImageNet", counts)
    shutil.copy(root / "test/d/0.png", root / "train/b/1.png")
    parts = parts_of(load_splits("miniImageNet", data=tmp_path))
    assert [x.counts.tolist() for x in parts.values()] == [[3, 2], [2], [2]]
    assert [x.names for x in parts.values()] == [("a", "b"), ("c",), ("d",)]
