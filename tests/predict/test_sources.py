import numpy as np

from few_shot.predict.sources import each_image, pair_up


def test_three_planes_that_may_be_one_colour_image_get_a_warning(caplog):
    planes = np.zeros((3, 8, 8), np.float32)
    assert len(pair_up(planes, ["a", "b", "c"]).sources) == 3
    for clear in [planes], planes[None], planes.transpose(1, 2, 0), planes[:2], list(planes):
        each_image(clear)
    assert not caplog.text
    assert len(each_image(planes)) == 3
    assert "three grey images" in caplog.text
