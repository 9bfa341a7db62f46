import numpy as np
import pytest

from few_shot import FewShotError
from few_shot.datasets import draw_glyph, load_splits
from few_shot.datasets.splits import PARTS


def test_a_drawing_is_fixed_by_its_character_and_hand():
    drawings = [draw_glyph(*numbers).tobytes() for numbers in [(7, 1), (7, 2), (8, 1), (7, 1)]]
    assert drawings[0] == drawings[3]
    assert len(set(drawings)) == 3


@pytest.mark.parametrize("size", [105, 210])
def test_drawings_have_omniglots_ink_and_extent(size):
    pages = np.stack([draw_glyph(character, 0, size) for character in range(0, 600, 10)])
    assert pages.shape[1:] == (size, size)
    assert np.unique(pages).tolist() == [0, 255]
    # Omniglot: 7.8% ink, and a median height of 0.6 of the canvas.
    assert 0.06 < (pages == 0).mean() < 0.1
    assert 0.5 < np.median((pages == 0).any(axis=2).mean(axis=1)) < 0.7


def test_bad_numbers_are_refused():
    with pytest.raises(FewShotError, match="0 or more"):
        draw_glyph(-1, 0)


def test_the_parts_share_no_alphabet_and_no_drawing():
    parts = [load_splits("glyphs").part(part, rotate=False) for part in PARTS]
    assert [len(part) for part in parts] == [400, 60, 100]
    assert len({group for part in parts for group in part.groups}) == 28
    assert len({image.tobytes() for part in parts for image in part.pixels}) == 560 * 20
    assert len(load_splits("glyphs").part("val")) == 240


def test_raw_pixels_beat_chance_but_leave_much_to_learn():
    test = load_splits("glyphs").part("test", rotate=False)
    tasks = test.images(np.arange(2000)).reshape(5, 20, 20, -1)
    distances = ((tasks[:, :, 1:6, None] - tasks[:, None, None, :, 0]) ** 2).sum(axis=-1)
    assert 0.12 < (distances.argmin(axis=-1) == np.arange(20)[:, None]).mean() < 0.45
