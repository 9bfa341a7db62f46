"""The patches of the good parts, and how far a patch lies from them.

What takes `Any` works on arrays and on tensors, so that an exported graph shares it.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from few_shot.core.features import unit
from few_shot.embed.surface import Surface
from few_shot.ops.precision import nearness_to
from few_shot.predict.defects.finding import anomaly_of

_MOST_PATCHES, _MOST_CANDIDATES, _ROUNDS = 16_384, 262_144, 16
_MOST_LEFT_OUT = 40
_MOST_COMPARED = 4096  # patches of an image, in finding out whether turning helps
_TURNING_GAIN = 0.93  # Parts that keep their angle give about 1, and screws about 0.75.
# A ground is plain if the rim's contrast is under this share of the part's.
_PLAIN, _GROUND_WEIGHT, _LEAST_CONTRAST = 0.12, 0.3, 0.02


class Ground(NamedTuple):
    """A plain ground behind the parts. The network makes much of its dust and its shades.

    contrast: the most that it has.
    least_part: half the share of the frame that the smallest good part fills.
    """

    contrast: float
    least_part: float

    @classmethod
    def of(cls, good: Sequence[Surface]) -> "Ground | None":
        maps = [each.contrast for each in good]
        rim = np.median([np.quantile(np.r_[x[0], x[-1], x[:, 0], x[:, -1]], 0.9) for x in maps])
        part = np.median([np.quantile(each, 0.95) for each in maps])
        if not rim < _PLAIN * part or part < 4 * _LEAST_CONTRAST:
            return None
        ground = cls(max(3 * float(rim), _LEAST_CONTRAST), 0)
        return ground._replace(least_part=min(float(ground.part(x).mean()) for x in maps) / 2)

    def part(self, contrast: Any) -> Any:
        """From 0 for a patch of the ground to 1 for any other."""
        return ((contrast * (1 / self.contrast) - 1) * (1 / 0.6)).clip(0, 1)

    def weighed(self, distances: Any, contrast: Any) -> Any:
        """[N,h,w]. A frame that lacks its part is a defect all over."""
        part = self.part(contrast)
        lack = (1 - part.mean((1, 2)) * (1 / max(self.least_part, 1e-6))).clip(0, 1)
        weighed = distances * (part * (1 - _GROUND_WEIGHT) + _GROUND_WEIGHT)
        return weighed + (1 - weighed) * lack[:, None, None]


class Bank:
    """patches: int8 [S,D]

    left_out: [n], the anomaly of some good images against the patches of the others.
    """

    def __init__(
        self, patches: np.ndarray, left_out: np.ndarray, ground: Ground | None, precision: str
    ) -> None:
        self.patches, self.left_out, self.ground = patches, left_out, ground
        self._precision = precision

    def __reduce__(self) -> tuple:
        return Bank, (self.patches, self.left_out, self.ground, self._precision)

    @cached_property
    def _nearness(self) -> Any:
        return nearness_to(directions(self.patches), self._precision)

    def distances(self, patches: np.ndarray) -> np.ndarray:
        """[..., D] -> [...]: 1 minus the cosine to the nearest good patch."""
        return (1 - self._nearness(directions(patches))).clip(0).reshape(patches.shape[:-1])

    def map_of(self, surface: Surface) -> np.ndarray:
        """[h,w]"""
        found = self.distances(surface.patches)
        return self.ground.weighed(found[None], surface.contrast[None])[0] if self.ground else found


def directions(patches: np.ndarray) -> np.ndarray:
    """[..., D] -> float32 [n,D]"""
    return unit(patches.reshape(-1, patches.shape[-1]).astype(np.float32))


def turning_helps(good: Sequence[Surface], precision: str) -> bool:
    """Whether good images are often nearest to a turned view of another. Two cannot tell."""
    if len(good := [each for each in good if len(each.turned)]) < 3:
        return bool(good)
    step, gains = -(-good[0].contrast.size // _MOST_COMPARED), []
    own = [directions(each.patches)[::step] for each in good]
    for index, each in enumerate(good):
        turned = (directions(view[::step]) for view in np.split(each.turned, 3))
        views = [nearness_to(rows, precision) for rows in (own[index], *turned)]
        for other in own[:index] + own[index + 1 :]:
            gaps = [np.sort(1 - view(other))[-len(other) // 10 :].mean() + 1e-3 for view in views]
            gains.append(min(gaps) / gaps[0])
    return bool(np.mean(gains) < _TURNING_GAIN)


def fitted_bank(good: Sequence[Surface], turns: bool, precision: str) -> Bank:
    """From distinct images."""
    parts = [each.patches.reshape(-1, each.patches.shape[2]) for each in good]
    parts = [np.vstack([x, y.turned]) if turns else x for x, y in zip(parts, good, strict=True)]
    step = -(-sum(map(len, parts)) // _MOST_CANDIDATES)
    random = np.random.default_rng(0)
    parts = [x[random.permutation(len(x))[::step]] if step > 1 else x for x in parts]
    patches, owners = np.vstack(parts), np.arange(len(good)).repeat([*map(len, parts)])
    kept, ground = _thinned(patches, precision, random), Ground.of(good)
    patches, owners, scores = patches[kept], owners[kept], []
    for index in range(min(len(good), _MOST_LEFT_OUT)):
        if len(others := patches[owners != index]):
            bank = Bank(others, np.zeros(0), ground, precision)
            scores.append(anomaly_of(bank.map_of(good[index])))
    return Bank(patches, np.array(scores), ground, precision)


def _thinned(patches: np.ndarray, precision: str, random: np.random.Generator) -> np.ndarray:
    """The places of those to keep. Each round favours those that are far from the ones it has."""
    if len(patches) <= _MOST_PATCHES:
        return np.arange(len(patches))
    found, gaps = directions(patches), np.ones(len(patches), np.float32)
    kept: list[int] = []
    size = _MOST_PATCHES // _ROUNDS
    for _ in range(_ROUNDS):
        keys = np.log(gaps.clip(1e-4)) * 8 + random.gumbel(size=len(gaps))
        keys[kept] = -np.inf
        kept += (new := np.argpartition(keys, -size)[-size:]).tolist()
        gaps = np.minimum(gaps, 1 - nearness_to(found[new], precision)(found))
    return np.sort(kept)
