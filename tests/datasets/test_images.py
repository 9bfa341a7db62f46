import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from few_shot import FewShotError
from few_shot.datasets import ImageSettings, draw_glyph, prepare_image
from few_shot.images.preparing import STYLES, normalise, prepare_pixels
from tests.datasets.miniature import encode, noise

GLYPH = ImageSettings()


def test_glyphs_are_resized_bilinearly_and_stretched():
    faint = Image.fromarray(noise(105, 105) // 2 + 60)
    small = np.asarray(faint.resize((28, 28), Image.Resampling.BILINEAR), float)
    image = prepare_image(faint, GLYPH)
    assert (image.dtype, image.shape, image.min(), image.max()) == (np.float32, (1, 28, 28), 0, 1)
    np.testing.assert_allclose(image[0], (small - small.min()) / np.ptp(small), atol=0.51 / 255)


def test_preparing_a_glyph_twice_changes_nothing():
    once = prepare_pixels(noise(105, 105), GLYPH)
    np.testing.assert_array_equal(prepare_pixels(once, GLYPH), once)


def test_a_blank_page_stays_white():
    assert (prepare_image(Image.new("L", (50, 40), 255), GLYPH) == 1).all()


def test_invert_turns_white_on_black_into_the_same_pixels():
    drawing = np.asarray(draw_glyph(0, 0))
    np.testing.assert_array_equal(
        prepare_pixels(255 - drawing, GLYPH, invert=True), prepare_pixels(drawing, GLYPH)
    )


@pytest.mark.parametrize(
    ("height", "width", "resized", "corner"),
    [(100, 171, (54, 32), (11, 0)), (171, 100, (32, 54), (0, 11)), (9, 9, (32, 32), (0, 0))],
)
def test_photos_are_resized_then_cropped(height, width, resized, corner):
    photo = Image.fromarray(noise(height, width, 3))
    left, top = corner
    expected = photo.resize(resized, Image.Resampling.BICUBIC).crop((*corner, left + 32, top + 32))
    expected = (np.asarray(expected) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    image = prepare_image(photo, ImageSettings("photo", 32, 3))
    np.testing.assert_allclose(image.transpose(1, 2, 0), expected, atol=1e-5)


def test_reference_photos_are_cropped_then_resized():
    photo = noise(300, 400, 3)
    expected = Image.fromarray(photo[38:262, 88:312]).resize((84, 84), Image.Resampling.BILINEAR)
    image = prepare_image(photo, ImageSettings("reference-photo", 84, 3))
    np.testing.assert_allclose(image.transpose(1, 2, 0), np.asarray(expected) / 255, atol=1e-6)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("shape", [(1, 1), (1, 50_000), (37, 5, 3)])
def test_any_shape_suits_any_settings(style, channels, shape):
    image = prepare_image(noise(*shape), ImageSettings(style, 20, channels))
    assert image.shape == (channels, 20, 20)
    assert np.isfinite(image).all()


def test_normalise_takes_leading_axes():
    settings, pixels = ImageSettings("photo", 3, 3), noise(2, 3, 3, 3, 3)
    np.testing.assert_array_equal(
        normalise(pixels, settings)[1, 2], normalise(pixels[1, 2], settings)
    )


def test_every_kind_of_source_gives_the_same_pixels(tmp_path):
    array, path = noise(40, 30, 3), tmp_path / "汉 字.PNG"
    Image.fromarray(array).save(path)
    settings = ImageSettings("photo", 16, 3)
    arrays = [array / 255, array.astype(float), array.astype(int), array.astype(np.uint16) * 257]
    others = [path, str(path), io.BytesIO(path.read_bytes()), Image.fromarray(array)]
    for source in [*arrays, array.transpose(2, 0, 1), *others]:
        np.testing.assert_array_equal(
            prepare_pixels(source, settings), prepare_pixels(array, settings)
        )


@pytest.mark.parametrize(
    "fields",
    [{"style": "oil"}, {"size": 0}, {"size": 10**6}, {"size": 28.0}, {"channels": 2}, {"draft": 1}],
)
def test_settings_check_themselves(fields):
    with pytest.raises(FewShotError, match=next(iter(fields))):
        ImageSettings(**fields)


def test_a_draft_is_near_the_full_decode_and_only_for_those_who_ask():
    photo = Image.fromarray(noise(6, 8, 3)).resize((800, 600), Image.Resampling.BICUBIC)
    file = io.BytesIO(encode(photo, "JPEG"))
    full, draft = (
        prepare_pixels(file, ImageSettings("photo", 32, 3, draft=draft)) for draft in (False, True)
    )
    with Image.open(file) as whole:
        np.testing.assert_array_equal(full, prepare_pixels(whole, ImageSettings("photo", 32, 3)))
    assert 0 < np.abs(full.astype(int) - draft).mean() < 2


def test_the_reference_does_not_pad_a_small_photo():
    white, settings = np.full((84, 84, 3), 255, np.uint8), ImageSettings("reference-photo", 84, 3)
    assert prepare_image(white, settings).min() == 1


def test_reading_data_needs_neither_paddle_nor_numba():
    script = (
        "import sys; from few_shot.datasets import ClassSet, load_splits, prepare_image;"
        "from few_shot.prepare import prepare_omniglot;"
        "assert not {'paddle', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
