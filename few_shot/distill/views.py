"""The changed copies of a lesson's images that a student learns from."""

import numpy as np
from PIL import Image

from few_shot.core import features
from few_shot.core.features import unit
from few_shot.datasets.photo_augment import jitter
from few_shot.distill.lesson import Lesson
from few_shot.embed.encoder import Encoder, progress
from few_shot.images.preparing import decode_for, normalise, standardise

_LEAST_AREA, _STRETCH, _TILT, _JITTER = 0.65, 0.15, 0.17, 0.15
_MARGIN = 1.25  # Images are kept this much larger than the student's, for the crops.
_MOST_COMPARED = 400
# A change suits the pile if its images stay this near to others, and about as often to their class.
_MOST_FURTHER, _MOST_LOST = 1.12, 0.06


class Views:
    """Mirrors and right-angle turns are used only where the pile shows that they change nothing."""

    def __init__(self, student: Encoder, lesson: Lesson) -> None:
        self._settings, side = student.settings, round(_MARGIN * student.settings.size)
        sources = [lesson.sources[place] for place in lesson.trained]
        self._images = [
            decode_for(each, self._settings, student.invert).resize(
                (side, side), Image.Resampling.BICUBIC
            )
            for each in progress(sources, "Opening", len(sources))
        ]
        answers = lesson.answers[lesson.trained]
        places = np.flatnonzero(answers >= 0)
        places = places[:: len(places) // _MOST_COMPARED + 1]
        small = [self._images[x].resize(self._settings.shape[1:]) for x in places]
        pixels = np.array(small).transpose(0, 3, 1, 2)
        upright, mirrored, turned = (
            unit(features.extract(student.learner, (normalise(x, self._settings) for x in each)))
            for each in (pixels, pixels[..., ::-1], np.rot90(pixels, 1, (2, 3)))
        )
        self.mirrors, self.turns = (_suits(x, upright, answers[places]) for x in (mirrored, turned))

    def of(self, places: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """float32 [N,3,H,W], of those places among the lesson's `trained`."""
        pixels = np.array([self._changed(self._images[place], random) for place in places])
        shares = jitter(np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)), random, _JITTER)
        return standardise(shares, self._settings)

    def _changed(self, image: Image.Image, random: np.random.Generator) -> Image.Image:
        size, tilt = self._settings.size, random.normal(0, _TILT)
        stretch = np.exp(random.uniform(-_STRETCH, _STRETCH) * np.array([1, -1]))
        sides = np.sqrt(random.uniform(_LEAST_AREA, 1) * stretch).clip(max=1) * image.width
        centre = sides / 2 + random.random(2) * (image.width - sides)
        tilt += self.turns * random.integers(4) * np.pi / 2
        sides[0] *= -1 if self.mirrors and random.random() < 0.5 else 1
        steps = (
            np.array([[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]]) * sides / size
        )
        matrix = np.c_[steps, centre - steps.sum(1) * size / 2].ravel().tolist()
        affine, bilinear = Image.Transform.AFFINE, Image.Resampling.BILINEAR
        return image.transform(
            (size, size), affine, matrix, bilinear, fillcolor=image.getpixel((0, 0))
        )


def _suits(changed: np.ndarray, upright: np.ndarray, answers: np.ndarray) -> bool:
    """From the directions [N,F] of images, and of the same ones changed."""
    gaps, hits = [], []
    for each in upright, changed:
        np.fill_diagonal(cosines := each @ upright.T, -1)
        gaps.append(np.mean(1 - cosines.max(1)))
        hits.append(np.mean(answers[cosines.argmax(1)] == answers))
    return bool(gaps[1] < _MOST_FURTHER * gaps[0] and hits[1] > hits[0] - _MOST_LOST)
