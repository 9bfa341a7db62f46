import shutil

import pytest
from PIL import Image

from few_shot import FewShotError
from few_shot.datasets import load_splits
from few_shot.datasets.splits import PARTS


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
    with pytest.raises(FewShotError, match=r"CLASS/\*\.jpg"):
        load_splits("miniImageNet", data=root / "nowhere")
