from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from few_shot.datasets import ClassSet, ImageSettings
from tests.datasets.miniature import noise


@pytest.fixture
def classes():
    names = ["Greek/a", "Greek/b", "Latin/a"]
    return ClassSet.from_names(noise(6, 1, 4, 4), [1, 3, 2], names, ImageSettings(size=4))


def test_layout(classes):
    assert len(classes) == 3
    assert classes.starts.tolist() == [0, 1, 4]
    assert classes.labels.tolist() == [0, 1, 1, 1, 2, 2]
    assert classes.groups == ("Greek", "Greek", "Latin")


def test_images_take_the_shape_of_the_indices(classes):
    indices = np.array([[5, 0, 1], [2, 2, 3]])
    images = classes.images(indices)
    assert images.dtype == np.float32
    np.testing.assert_allclose(images, classes.pixels[indices] / 255, atol=1e-7)


def test_select(classes):
    chosen = classes.select([2, 0])
    assert (chosen.names, chosen.counts.tolist()) == (("Latin/a", "Greek/a"), [2, 1])
    np.testing.assert_array_equal(chosen.pixels, classes.pixels[[4, 5, 0]])
    assert len(classes.select([])) == 0


@pytest.mark.parametrize("angle", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", ["", "@mirror"])
def test_variants_are_classes_that_keep_their_origin(classes, angle, mirror):
    varied = classes.with_rotations().with_mirrors()
    index = varied.names.index(f"Latin/a@{angle}{mirror}")
    expected = np.asarray(Image.fromarray(classes.pixels[4, 0]).rotate(angle))
    np.testing.assert_array_equal(
        varied.pixels[varied.starts[index], 0], np.fliplr(expected) if mirror else expected
    )
    assert (len(varied), varied.origins[index], varied.groups[index]) == (24, "Latin/a", "Latin")
    assert varied.pixels.flags.c_contiguous


def test_the_fingerprint_follows_the_content(classes):
    pixels = classes.pixels.copy()
    assert replace(classes, pixels=pixels).fingerprint() == classes.fingerprint()
    pixels[-1, 0, -1, -1] ^= 1
    changes = [
        {},
        {"pixels": pixels},
        {"counts": [2, 2, 2]},
        {"names": "abc"},
        {"settings": ImageSettings("photo", 4)},
    ]
    assert len({replace(classes, **change).fingerprint() for change in changes}) == len(changes)


@pytest.mark.parametrize(
    "change", [{"counts": [1, 1, 1]}, {"groups": ["a"]}, {"pixels": np.zeros((6, 1, 4, 4))}]
)
def test_parts_that_disagree_are_refused(classes, change):
    with pytest.raises(ValueError, match=r"pixels|groups"):
        replace(classes, **change)
