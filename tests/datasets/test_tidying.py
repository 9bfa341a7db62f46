"""Whatever a drawing is on, tidying gives nearly the picture that it gives for the clean one."""

import hashlib
import io

import numpy as np
import pytest
from PIL import Image, ImageChops, ImageDraw, ImageOps

from benchmarks.photographs import KINDS, photograph
from few_shot import FewShotError
from few_shot.datasets import ImageSettings, draw_glyph, prepare_image

TIDY = ImageSettings(size=32, tidy=True)
GLYPH = draw_glyph(7, 0)


def tidied(image, invert=False):
    return prepare_image(io.BytesIO(image) if isinstance(image, bytes) else image, TIDY, invert)[0]


def apart(one, other):
    """In pixels: the root mean square of the way from either's ink to the other's nearest."""
    first, second = (np.argwhere(tidied(image) < 0.5) for image in (one, other))
    squares = ((first[:, None] - second) ** 2).sum(2)
    return max(squares.min(0).mean(), squares.min(1).mean()) ** 0.5


def drawn(*strokes, side=200, pen=8):
    """Each stroke is x, y, x, y… in hundredths of the side."""
    page = Image.new("L", (side, side), 255)
    for stroke in strokes:
        ImageDraw.Draw(page).line([value * side / 100 for value in stroke], 0, pen)
    return page


def with_margin(drawing):
    return ImageOps.expand(drawing, drawing.width // 3, 255)


def photographed(page):
    """Under uneven light, with a camera's noise."""
    light = np.linspace(0.6, 0.9, page.width)
    noise = np.random.default_rng(0).normal(0, 3, page.size[::-1])
    return Image.fromarray((np.asarray(page) * light + noise + 15).clip(0, 255).astype(np.uint8))


def on_page(drawing=GLYPH, size=(320, 240), corner=(90, 60)):
    page = Image.new("L", size, 255)
    page.paste(drawing, corner)
    return page


def test_the_measure_tells_characters_apart():
    assert min(apart(GLYPH, draw_glyph(other, 0)) for other in range(5)) > 1.5


def test_the_pixels_never_change():
    """Cards store this step, so published models and exported graphs depend on these bits."""
    cross = drawn((20, 30, 80, 40), (50, 10, 45, 90), (75, 70, 79, 70), side=105, pen=4)
    pages = cross, ImageOps.invert(cross.resize((28, 28))), photographed(on_page(cross))
    pixels = np.rint([255 * tidied(page) for page in pages]).astype(np.uint8)
    assert hashlib.sha256(pixels.tobytes()).hexdigest()[:16] == "b7b75be5d20d323e"


@pytest.mark.parametrize("kind", KINDS)
def test_a_photograph(kind):
    rng = np.random.default_rng(0)
    for drawing in GLYPH, draw_glyph(30, 1):
        assert apart(photograph(drawing, rng, kind), drawing) < 1


@pytest.mark.parametrize("pen", [2, 9, 20])
def test_the_pen_is_evened_out(pen):
    strokes = (15, 20, 85, 20), (50, 20, 50, 85), (20, 60, 50, 50)
    ink = [(1 - tidied(drawn(*strokes, pen=each))).sum() for each in (pen, 6)]
    assert ink[0] == pytest.approx(ink[1], rel=0.15)


def test_the_shape_is_kept():
    ink = np.argwhere(tidied(drawn((10, 40, 90, 40, 90, 60, 10, 60, 10, 40), pen=4)) < 0.5)
    height, width = np.ptp(ink, axis=0)
    assert 3 < width / height < 4.5


def test_the_polarity_is_found_whatever_invert_says():
    for image in GLYPH, ImageOps.invert(GLYPH):
        np.testing.assert_array_equal(tidied(image, invert=True), tidied(GLYPH))


@pytest.mark.parametrize("colour", ["black", "white"])
def test_strokes_that_are_only_in_the_alpha_channel(colour):
    canvas = Image.new("RGBA", GLYPH.size, colour)
    canvas.putalpha(ImageOps.invert(GLYPH))
    np.testing.assert_array_equal(tidied(canvas), tidied(GLYPH))


@pytest.mark.parametrize("side", [16, 28, 200])
@pytest.mark.parametrize(
    "strokes",
    [
        [(0, 4, 100, 4), (70, 4, 70, 100), (30, 4, 30, 60, 70, 60)],
        [(20, 4, 80, 4), (0, 95, 100, 95)],
    ],
    ids=["headline", "two bars"],
)
def test_a_crop_with_no_margin_keeps_the_strokes_along_its_frame(strokes, side):
    drawing = drawn(*strokes, pen=16)
    crop = drawing.resize((side, side), Image.Resampling.LANCZOS)
    assert apart(ImageOps.invert(crop), with_margin(drawing)) < 1


@pytest.mark.parametrize(
    "strokes",
    [
        [(20, 10, 20, 90), (16, 14, 70, 14), (20, 50, 62, 50), (16, 86, 70, 86)],
        [(20, 10, 20, 90), (80, 10, 80, 90), (20, 50, 80, 50)],
        [(15, 15, 85, 15), (22, 50, 78, 50), (8, 85, 92, 85)],
    ],
    ids=["E", "H", "three bars"],
)
def test_print_that_is_cut_to_its_box_keeps_every_stroke(strokes):
    page = drawn(*strokes, pen=18)
    crop = page.crop(ImageOps.invert(page).getbbox())
    assert apart(crop, with_margin(page)) < 1


def test_a_table_along_two_sides_is_no_stroke():
    page = on_page()
    page.paste(0, (0, 0, 320, 25))
    page.paste(0, (0, 0, 25, 240))
    assert apart(page, GLYPH) < 1


def test_the_hairlines_of_print_are_not_ruled_lines():
    bars, stem = [(18, 20, 82, 20), (15, 80, 85, 80)], (50, 20, 50, 80)
    page = ImageChops.darker(drawn(*bars, pen=4), drawn(stem, pen=13))
    assert apart(page, with_margin(drawn(*bars, stem))) < 1


def test_a_fine_box_round_print_goes():
    cross = drawn((25, 50, 75, 50), (50, 25, 50, 75), pen=13)
    box = drawn((15, 15, 85, 15, 85, 85, 15, 85, 15, 15), pen=2)
    assert apart(ImageChops.darker(cross, box), cross) < 1


def test_a_filled_shape_stays_filled():
    disc = Image.new("L", (100, 100), 255)
    ImageDraw.Draw(disc).circle((50, 50), 40, 0)
    for image in disc, ImageOps.invert(disc), photographed(on_page(disc)):
        assert tidied(image)[10:22, 10:22].max() == 0


def test_a_dot_stays_and_dust_goes():
    stem, dotted = drawn((50, 40, 50, 80)), drawn((50, 40, 50, 80), (50, 26, 50, 30))
    page = on_page(dotted, corner=(60, 20))
    for place in np.random.default_rng(0).uniform(0, page.size, (30, 2)):
        ImageDraw.Draw(page).circle(place.tolist(), 1, 0)
    assert apart(photographed(page), dotted) < 0.7 < apart(photographed(page), stem)


def test_punched_holes_go_and_an_umlaut_stays():
    page = on_page(corner=(30, 60))
    for height in range(30, 240, 60):
        ImageDraw.Draw(page).circle((16, height), 6, 0)
    assert apart(photographed(page), GLYPH) < 1
    umlaut = drawn((10, 30, 10, 97, 90, 97, 90, 30), (25, 2, 25, 8), (75, 2, 75, 8), pen=12)
    assert apart(umlaut, with_margin(umlaut)) < 1


@pytest.mark.parametrize("strokes", [[(20, 50, 80, 50)], [(20, 30, 80, 30), (50, 30, 50, 80)]])
def test_a_straight_stroke_on_ruled_paper_stays(strokes):
    drawing = drawn(*strokes, pen=5)
    ruled = np.array(drawing)
    ruled[::20] = ruled[::20].clip(max=170)
    assert apart(photographed(Image.fromarray(ruled)), drawing) < 1


def test_a_sheet_on_a_patterned_cloth():
    pattern = np.random.default_rng(0).integers(180, size=(40, 50), dtype=np.uint8)
    scene = Image.fromarray(pattern).resize((320, 240), Image.Resampling.BICUBIC)
    scene.paste(on_page(size=(180, 150), corner=(40, 20)), (70, 45))
    assert apart(photographed(scene), GLYPH) < 1


def test_a_sheet_on_a_plain_table_is_not_a_filled_shape():
    assert apart(ImageOps.expand(on_page(GLYPH.point(lambda x: max(x, 160))), 60, 0), GLYPH) < 1


def test_a_small_drawing_in_a_large_photo_is_read_at_full_size():
    assert apart(on_page(size=(3000, 2000), corner=(1900, 700)), GLYPH) < 0.5


@pytest.mark.parametrize("size", [(1, 1), (300, 1), (2, 40), (28, 28), (320, 240)])
def test_a_blank_page_is_white(size):
    for page in Image.new("L", size), Image.new("RGBA", size), Image.new("RGB", size, "tan"):
        assert tidied(page).min() == 1


def test_a_photo_of_a_blank_page_is_white():
    page = np.full((240, 320), 255, np.uint8)
    assert tidied(photographed(Image.fromarray(page))).min() == 1
    page[::20] = 170
    assert tidied(photographed(Image.fromarray(page))).min() == 1


def test_any_pixels_give_a_picture():
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape = *rng.choice([1, 2, 3, 9, 70, 130], 2), rng.choice([1, 3, 4])
        values = rng.integers(256, size=shape) * (rng.random(shape[:2]) < rng.random())[..., None]
        image = Image.fromarray(values.astype(np.uint8).squeeze(2 if shape[2] == 1 else ()))
        assert tidied(image).shape == (32, 32)


def test_photos_cannot_be_tidied():
    with pytest.raises(FewShotError, match="for models of drawings"):
        ImageSettings("photo", 32, 3, tidy=True)
