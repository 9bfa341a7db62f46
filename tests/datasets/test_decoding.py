import io
import multiprocessing
import os
import struct
import sys
import threading
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, PngImagePlugin

from few_shot import FewShotError
from few_shot.datasets import ImageSettings, prepare_image
from few_shot.images import decoding, pixel_limit
from few_shot.images.decoding import decode_image
from few_shot.images.preparing import decode_for
from tests.datasets.miniature import ODD_EXIF, deep_colour_png, encode, noise

FORMATS = ["PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000", "TGA"]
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


@pytest.mark.parametrize("white", [1.0000002, 1.2])
def test_floats_that_overshoot_1_do_not_turn_black(white):
    assert np.asarray(decode_image(np.float32([[0, 0.2, white]]), "L")).tolist() == [[0, 51, 255]]


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_a_tiff_with_white_at_zero_is_no_negative(bits):
    # At 8 bits, Pillow's writer does the inverting.
    stored = RAMP if bits == 8 else (255 - RAMP).astype(np.uint16) << (bits - 8)
    content = encode(Image.fromarray(stored), "TIFF", tiffinfo={262: 0})
    for source in io.BytesIO(content), Image.open(io.BytesIO(content)):
        np.testing.assert_array_equal(decode_image(source, "L", bit_depth=bits), RAMP)


def test_a_zip_is_not_called_a_damaged_image(tmp_path):
    with zipfile.ZipFile(tmp_path / "queries.zip", "w") as archive:
        archive.writestr("a.png", encode(Image.fromarray(RAMP)))
    with pytest.raises(FewShotError, match="Unpack it"):
        decode_image(tmp_path / "queries.zip", "L")


def test_alpha_is_laid_on_white():
    red = Image.fromarray(np.uint8([[[255, 0, 0, 255], [255, 0, 0, 128], [255, 0, 0, 0]]]))
    assert decode(encode(red), "RGB").tolist() == [[[255, 0, 0], [255, 127, 127], [255, 255, 255]]]


@pytest.mark.parametrize("values", [np.uint8([[0, 99]]), np.uint16([[0, 99 * 257]])])
def test_a_transparent_colour_is_white(values):
    assert decode(encode(Image.fromarray(values), transparency=0)).tolist() == [[255, 99]]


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


@pytest.mark.parametrize("orientation", [3, 6, 8])
@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "I;16"])
def test_a_turned_tiff_is_upright_however_it_is_given(tmp_path, mode, orientation):
    stored = np.rot90(RAMP, {3: 2, 6: 1, 8: 3}[orientation])
    deep = Image.fromarray(stored.astype(np.uint16) * 257)
    image = deep if mode == "I;16" else Image.fromarray(stored).convert(mode)
    image.save(path := tmp_path / "turned.tif", tiffinfo={0x0112: orientation})
    with Image.open(path) as opened:
        for source in path, io.BytesIO(path.read_bytes()), opened:
            np.testing.assert_array_equal(decode_image(source, "L"), RAMP)


def test_an_odd_exif_tag_does_not_hide_the_orientation():
    content = encode(Image.fromarray(np.rot90(RAMP)), "JPEG", exif=ODD_EXIF)
    np.testing.assert_allclose(decode(content), RAMP, atol=5)


def test_strokes_that_are_only_in_the_alpha_channel_can_be_kept():
    canvas = np.dstack([np.full((*RAMP.shape, 3), 255, np.uint8), RAMP])
    for source in canvas, io.BytesIO(encode(Image.fromarray(canvas))):
        np.testing.assert_array_equal(decode_image(source, "RGBA", invert=True), canvas)


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM", "colour", "uint16", "int32"])
def test_a_cameras_bits_get_full_contrast(kind, bits):
    values = RAMP.astype(np.uint16) << (bits - 8)
    if kind == "colour":
        source = io.BytesIO(deep_colour_png(np.dstack([values] * 3)))
    elif kind.isupper():
        source = io.BytesIO(encode(Image.fromarray(values), kind))
    else:
        source = values.astype(kind)
    np.testing.assert_array_equal(decode_image(source, "L", bit_depth=bits), RAMP)
    with pytest.raises(FewShotError, match=f"--bit-depth {bits} or more"):
        decode_image(source, "L", bit_depth=bits - 1)


@pytest.mark.parametrize("maximum", [4095, 65535])
@pytest.mark.parametrize(("kind", "channels"), [("P5", 1), ("P6", 3)])
def test_a_cameras_netpbm_file_keeps_its_contrast_whatever_its_header(kind, channels, maximum):
    values = (RAMP.astype(np.uint16) << 4).repeat(channels).astype(">u2")
    header = f"{kind} {RAMP.shape[1]} {RAMP.shape[0]} {maximum}\n".encode()
    found = decode_image(io.BytesIO(header + values.tobytes()), "L", bit_depth=12)
    np.testing.assert_allclose(found, RAMP, atol=1)


def test_unused_bits_are_refused_unless_the_header_names_them():
    deep, header = Image.fromarray(RAMP.astype(np.uint16) << 4), PngImagePlugin.PngInfo()
    with pytest.raises(FewShotError, match="--bit-depth"):
        decode(encode(deep))
    header.add(b"sBIT", bytes([12]))
    np.testing.assert_array_equal(decode(encode(deep, pnginfo=header)), RAMP)
    np.testing.assert_array_equal(decode(encode(deep, "TIFF", tiffinfo={281: 4095})), RAMP)


def test_a_colour_profile_is_applied():
    from PIL import ImageCms

    # sRGB's primaries with no curve: a value of 44 is the light that sRGB writes as 115.
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    start = profile.index(b"para")
    profile[start + 8 : start + 16] = bytes([0, 0, 0, 0, 0, 1, 0, 0])
    linear = encode(Image.new("RGB", (4, 4), (44, 44, 44)), icc_profile=bytes(profile))
    assert (
        abs(
            prepare_image(io.BytesIO(linear), ImageSettings("reference-photo", 4, 3)) * 255 - 115
        ).max()
        < 2
    )


def test_a_huge_page_is_reduced_before_it_is_tidied():
    page = Image.new("1", (9000, 9000), 1)
    found = decode_for(io.BytesIO(encode(page)), ImageSettings(tidy=True))
    assert found.width * found.height < 5e6


def test_the_bit_depth_leaves_8_bit_images_alone():
    expected = prepare_image(RAMP, ImageSettings("photo"))
    actual = prepare_image(RAMP, ImageSettings("photo", bit_depth=12))
    np.testing.assert_array_equal(actual, expected)


def test_heic_is_read_upright():
    pillow_heif = pytest.importorskip("pillow_heif", reason="needs the extra heic")
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    stored = pillow_heif.from_pillow(Image.fromarray(np.rot90(RAMP)).convert("RGB"))
    stored.save(file, quality=95, exif=exif.tobytes())
    np.testing.assert_allclose(decode(file.getvalue()), RAMP, atol=5)


def test_heic_without_its_extra_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(FewShotError, match=r"pip install .*\[heic\]"):
        decode(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


def test_a_large_jpeg_is_decoded_small_only_on_request():
    exif = Image.Exif()
    exif[0x0112] = 6
    file = io.BytesIO(encode(Image.new("RGB", (800, 400)), "JPEG", exif=exif))
    sizes = [decode_image(file, "RGB", least_side=side).size for side in (None, 201, 100, 28)]
    assert sizes == [(400, 800), (400, 800), (100, 200), (50, 100)]


@pytest.mark.parametrize("dtype", ["uint8", "float32", "bfloat16"])
def test_a_paddle_tensor_is_an_image(dtype):
    import paddle

    tensor = paddle.to_tensor(RAMP[None].astype(np.float32)).astype(dtype)
    np.testing.assert_array_equal(decode_image(tensor, "L"), RAMP)


@pytest.fixture
def stalled_decode():
    """While the test runs, another thread waits for a slow stream."""
    waiting, released = threading.Event(), threading.Event()

    class Slow(io.BytesIO):
        def read(self, size=-1):
            waiting.set()
            released.wait()
            return super().read(size)

    thread = threading.Thread(target=decode_image, args=(Slow(encode(Image.fromarray(RAMP))), "L"))
    thread.start()
    waiting.wait()
    yield
    released.set()
    thread.join()


def test_a_slow_stream_stalls_no_other_thread(stalled_decode):
    done, content = threading.Event(), encode(Image.fromarray(RAMP))
    threading.Thread(target=lambda: decode(content).any() and done.set()).start()
    assert done.wait(20)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_during_a_decode_can_decode(stalled_decode):
    content = encode(Image.fromarray(RAMP))
    child = multiprocessing.get_context("fork").Process(target=decode, args=(content,))
    child.start()
    child.join(20)
    child.kill()
    assert child.exitcode == 0


def png_that_claims(width, height):
    content = encode(Image.new("1", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize("side", [23_000, 100_000])
def test_a_huge_image_is_refused_before_decoding(side, monkeypatch, recwarn):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    with pytest.raises(FewShotError, match="more than 500,000,000 pixels"):
        decode(png_that_claims(side, side))
    assert decoding.count_pixels(io.BytesIO(png_that_claims(side, side))) > 500_000_000
    assert not recwarn


@pytest.mark.parametrize("format", FORMATS)
def test_our_limit_holds_and_pillows_is_left_alone(format, monkeypatch):
    content = encode(Image.fromarray(RAMP), format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(pixel_limit, "MAX_IMAGE_PIXELS", RAMP.size)
    assert decode(content).shape == RAMP.shape
    assert decode_image(io.BytesIO(content), "L", most_pixels=RAMP.size // 4).size == (16, 8)
    assert decoding.count_pixels(io.BytesIO(content)) == RAMP.size
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(encode(Image.fromarray(RAMP))))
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
    monkeypatch.setattr(pixel_limit, "MAX_IMAGE_PIXELS", 10**6)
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
