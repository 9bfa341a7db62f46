import numpy as np
import pytest
from PIL import Image, ImageEnhance

from few_shot.datasets import ClassSet, ImageSettings, photo_augment
from few_shot.datasets.photo_augment import augmented_photos, crop_and_flip, jitter
from tests.datasets.miniature import noise


@pytest.mark.parametrize("channels", [1, 3])
def test_the_seed_fixes_the_result_and_the_data_is_untouched(channels):
    settings = ImageSettings("photo", 20, channels)
    classes = ClassSet.from_names(noise(4, *settings.shape), [2, 2], "ab", settings)
    before, indices = classes.fingerprint(), np.array([[0, 0, 1], [3, 2, 1]])
    first, again, other = (
        augmented_photos(classes, indices, np.random.default_rng(seed)) for seed in (0, 0, 1)
    )
    assert (first.shape, first.dtype) == ((2, 3, *settings.shape), np.float32)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert not np.array_equal(first[0, 0], first[0, 1])
    assert classes.fingerprint() == before


def test_at_no_strength_it_gives_the_usual_images_or_their_mirrors(monkeypatch):
    monkeypatch.setattr(photo_augment, "_BORDER_SHARE", 0)
    monkeypatch.setattr(photo_augment, "_JITTER", 0)
    settings = ImageSettings("photo", 6, 3)
    classes = ClassSet.from_names(noise(8, 3, 6, 6), [8], "a", settings)
    changed = augmented_photos(classes, np.arange(8), np.random.default_rng(0))
    for image, usual in zip(changed, classes.images(np.arange(8)), strict=True):
        assert min(abs(image - usual).max(), abs(image - usual[..., ::-1]).max()) < 1e-5


def test_every_shift_comes_up_with_and_without_a_flip():
    image = noise(1, 3, 10, 10)
    padded = np.pad(image[0], [(0, 0), (1, 1), (1, 1)], "reflect")
    windows = [padded[:, y : y + 10, x : x + 10] for y in range(3) for x in range(3)]
    expected = {window[..., ::step].tobytes() for window in windows for step in (1, -1)}
    crops = crop_and_flip(image.repeat(300, 0), np.random.default_rng(0))
    assert {crop.tobytes() for crop in crops} == expected


def test_jitter_agrees_with_pillow():
    pixels = noise(6, 3, 12, 12) // 4 + 70  # Far enough from black and white not to be clipped.
    factors = np.random.default_rng(0).uniform(0.6, 1.4, (3, 6)).T
    steps = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
    results = jitter(pixels, np.random.default_rng(0), 0.4)
    for original, result, amounts in zip(pixels, results, factors, strict=True):
        image = Image.fromarray(original.transpose(1, 2, 0))
        for step, amount in zip(steps, amounts, strict=True):
            image = step(image).enhance(amount)
        # Pillow truncates to whole levels after each of the three steps.
        np.testing.assert_allclose(result.transpose(1, 2, 0) * 255, image, atol=4)
    extreme = jitter(noise(50, 3, 4, 4), np.random.default_rng(0), 0.4)
    assert (extreme.min(), extreme.max()) == (0, 1)
