"""What inspection makes of one image: its label, its map, and the regions that stand out."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from few_shot.datasets.labels import Label

if TYPE_CHECKING:
    from few_shot.gallery.example import Neighbour

DEFECT = "defect"
WORST = 10  # An image's anomaly is the mean of so many patches.

_MOST_REGIONS = 10
# Shares of the way from the threshold to the worst region, and to a region's own peak.
_WORTH_NAMING, _IN_THE_BOX = 0.25, 0.3
_SMOOTHING = 0.6  # patches


def anomaly_of(anomaly_map: np.ndarray) -> float:
    return float(np.sort(anomaly_map, None)[-WORST:].mean())


class Region(NamedTuple):
    """box: left, top, right and bottom, in the pixels of the upright image.

    anomaly: what the image's would be, with this region alone above the threshold.
    """

    box: tuple[int, int, int, int]
    anomaly: float


class Finding(NamedTuple):
    """map: [h,w], each patch's anomaly. The patches cover the image, whose `size` is in pixels."""

    label: Label
    is_defect: bool
    anomaly: float
    threshold: float
    map: np.ndarray
    size: tuple[int, int]
    nearest: Sequence["Neighbour"] = ()

    @property
    def regions(self) -> list[Region]:
        """The worst first. A good part has none."""
        from scipy import ndimage

        if not self.is_defect:
            return []
        floor, regions = min(self.threshold, 0.9 * float(self.map.max())), []
        numbers, _ = ndimage.label(self.map > floor, np.ones((3, 3)))
        across, down = np.divide(self.size, self.map.shape[::-1])
        for rows, columns in ndimage.value_indices(numbers, ignore_value=0).values():
            own = self.map[rows, columns]
            is_high = own >= floor + _IN_THE_BOX * (own.max() - floor)
            (top, bottom), (left, right) = (
                (round(x[is_high].min() * step), round((x[is_high].max() + 1) * step))
                for x, step in ((rows, down), (columns, across))
            )
            regions.append(
                Region((left, top, right, bottom), anomaly_of(np.r_[own, [floor] * WORST]))
            )
        regions.sort(key=lambda each: -each.anomaly)
        least = floor + _WORTH_NAMING * (regions[0].anomaly - floor) if regions else 0
        return [each for each in regions[:_MOST_REGIONS] if each.anomaly >= least]

    def to_json(self) -> dict[str, Any]:
        regions = [{"box": [*each.box], "anomaly": each.anomaly} for each in self.regions]
        return {"label": self.label, "anomaly": self.anomaly, "regions": regions}

    def heat(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """The map, smoothly, as [height,width] of the image or of another `size`."""
        from scipy import ndimage

        smooth = Image.fromarray(ndimage.gaussian_filter(self.map, _SMOOTHING, mode="nearest"))
        return np.asarray(smooth.resize(size or self.size, Image.Resampling.BILINEAR))

    def over(self, picture: bytes) -> bytes:
        """A JPEG file of the image, at any size -> one with the map and the boxes on it.

        Colours go by the threshold, so that a good part stays clear.
        """
        image = Image.open(io.BytesIO(picture)).convert("RGB")
        level = (self.heat(image.size) / max(self.threshold, 1e-6) - 0.8).clip(0, 0.8) / 0.8
        layers = np.full_like(level, 255), 220 * (1 - level), 0 * level, 170 * np.sqrt(level)
        colours = Image.fromarray(np.dstack(layers).astype(np.uint8))
        image.paste(colours, mask=colours)
        scale, pen = np.tile(np.divide(image.size, self.size), 2), max(image.size) // 300 + 1
        for region in self.regions:
            ImageDraw.Draw(image).rectangle((scale * region.box).tolist(), None, (220, 0, 0), pen)
        image.save(file := io.BytesIO(), "JPEG", quality=90)
        return file.getvalue()
