import io
import struct
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

from few_shot import FewShotError, settings
from few_shot.datasets.decoding import decode_image
from tests.datasets.miniature import encode, noise

FORMATS = ["PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM"]
RAMP = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (16, 1))


def decode(content, mode="L", invert=False):
    return np.asarray(decode_image(io.BytesIO(content), mode, invert), int)


@pytest.mark.parametrize(
    ("format", "mode"),
    [(format, "RGB") for format in FORMATS]
    + [("PNG", "LA"), ("PNG", "P"), ("JPEG", "CMYK"), ("TIFF", "CMYK"), ("TIFF", "LAB")],
)
def test_formats_and_modes(format, mode):
    image = Image.fromarray(RAMP)
    image = (image.convert("RGB") if mode == "LAB" else image).convert(mode)
    np.testing.assert_allclose(decode(encode(image, format)), RAMP, atol=5)


@pytest.mark.parametrize(
    ("format", "values"),
    [
        ("PNG", RAMP.astype(np.uint16) * 257),
        ("PPM", RAMP.astype(np.uint16) * 257),
        ("TIFF", (RAMP.astype(np.uint16) << 8).astype(">u2")),
        ("TIFF", RAMP.astype(np.int32)),
        ("TIFF", RAMP / np.float32(255)),
    ],
)
def test_deep_images_keep_their_greys(format, values):
    np.testing.assert_array_equal(decode(encode(Image.fromarray(values), format)), RAMP)


def test_alpha_is_laid_on_white():
    red = Image.fromarray(np.uint8([[[255, 0, 0, 255], [255, 0, 0, 128], [255, 0, 0, 0]]]))
    assert decode(encode(red), "RGB").tolist() == [[[255, 0, 0], [255, 127, 127], [255, 255, 255]]]


@pytest.mark.parametrize("values", [np.uint8([[0, 9]]), np.uint16([[0, 9 * 257]])])
def test_a_transparent_colour_is_white(values):
    assert decode(encode(Image.fromarray(values), transparency=0)).tolist() == [[255, 9]]


def test_white_ink_on_a_transparent_page_survives_inverting():
    ink = Image.fromarray(np.uint8([[[255, 255], [255, 0]]]))
    assert decode(encode(ink), invert=True).tolist() == [[0, 255]]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_orientation_is_applied_once(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encode(Image.fromarray(np.rot90(RAMP)), format, exif=exif)
    np.testing.assert_allclose(decode(content), RAMP, atol=5)
    opened = Image.open(io.BytesIO(content))
    np.testing.assert_allclose(np.asarray(decode_image(opened, "L"), int), RAMP, atol=5)


def png_that_claims(width, height):
    content = encode(Image.new("1", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize("side", [23_000, 100_000])
def test_a_huge_image_is_refused_before_decoding(side, monkeypatch, recwarn):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    with pytest.raises(FewShotError, match="more than 500,000,000 pixels"):
        decode(png_that_claims(side, side))
    assert not recwarn


def test_our_limit_replaces_pillows_only_while_reading(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(settings, "MAX_IMAGE_PIXELS", RAMP.size)
    assert decode(encode(Image.fromarray(RAMP), "TIFF")).shape == RAMP.shape
    assert Image.MAX_IMAGE_PIXELS == 10
    with pytest.raises(FewShotError, match="more than 512 pixels"):
        decode_image(noise(1, RAMP.size + 1), "L")


@pytest.mark.parametrize(
    "content",
    [None, b"", b"a note", encode(Image.fromarray(noise(40, 40)))[:300]],
    ids=["missing", "empty", "text", "truncated"],
)
def test_an_unreadable_file_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "cat 1.png").write_bytes(content)
    with pytest.raises(FewShotError, match=r"Cannot read .*cat 1\.png"):
        decode_image(tmp_path / "cat 1.png", "L")


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        (np.zeros(5), "one image"),
        (np.zeros((0, 5)), "one image"),
        (np.zeros((9, 28, 28)), "one image"),
        (np.full((4, 4), np.nan), "Scale"),
        (np.full((4, 4), -0.5), "Scale"),
        (np.full((4, 4), 300), "Scale"),
        (np.full((4, 4), "a"), "Scale"),
        (Image.new("L", (0, 3)), "no pixels"),
        (None, "Give a path"),
    ],
)
def test_what_is_no_image_is_refused(source, remedy):
    with pytest.raises(FewShotError, match=remedy):
        decode_image(source, "L")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", FORMATS)
def test_damage_gives_an_image_or_our_error(format, monkeypatch):
    monkeypatch.setattr(settings, "MAX_IMAGE_PIXELS", 10**6)
    rng, refused = np.random.default_rng(0), 0
    whole = np.frombuffer(encode(Image.fromarray(noise(12, 12, 3)), format), np.uint8)
    for _ in range(60):
        damaged = whole[: rng.integers(1, 2 * len(whole))].copy()
        damaged[rng.integers(len(damaged), size=3)] = rng.integers(256, size=3)
        try:
            assert decode(damaged.tobytes()).ndim == 2
        except FewShotError:
            refused += 1
    assert refused


def test_the_sample_images(shared):
    with zipfile.ZipFile(shared / "data" / "image_formats.zip") as archive:
        names = [name for name in archive.namelist() if name.endswith((".png", ".jpg"))]
        greys = {name: decode(archive.read(name)) for name in names}
        assert all(decode(archive.read(name), "RGB").shape[2] == 3 for name in names)
    assert len(names) == 170
    assert len(np.unique(greys["pngsuite/basn0g16.png"])) > 200
    for orientation in range(9):
        difference = greys[f"exif/Landscape_{orientation}.jpg"] - greys["exif/Landscape_1.jpg"]
        assert abs(difference).mean() < 5
