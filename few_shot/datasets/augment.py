"""Random distortions of drawings, as another hand might have made them.

A distortion is a 5×5 grid [..., 5, 5, 2] that says, for evenly spaced points of the result, how far
away to read the original, in halves of the image's side. Distortions combine by adding.
"""

import numpy as np

from few_shot.kernels.warping import warp

# Standard deviations at a strength of 1.
_ROTATION = 0.10
_ZOOM = 0.06
_STRETCH = 0.05
_SHEAR = 0.05
_SHIFT = 0.06
_BEND = 0.04

_Y, _X = np.meshgrid(*[np.linspace(-1, 1, 5)] * 2, indexing="ij")
_AFFINE_MODES = np.stack(
    [
        _ROTATION * np.dstack([_X, -_Y]),
        _ZOOM * np.dstack([_Y, _X]),
        _STRETCH * np.dstack([_Y, -_X]),
        _SHEAR * np.dstack([_X, _Y]),
        _SHIFT * np.dstack([_Y**0, 0 * _X]),
        _SHIFT * np.dstack([0 * _Y, _X**0]),
    ]
)


def random_distortions(
    rng: np.random.Generator, shape: tuple[int, ...], strength: float
) -> np.ndarray:
    """[*shape,5,5,2]: a small affine map, and a smooth bend on top of it."""
    amounts = rng.standard_normal((*shape, len(_AFFINE_MODES)))
    affine = np.einsum("...m,myxd->...yxd", amounts, _AFFINE_MODES)
    return strength * (affine + rng.normal(0, _BEND, affine.shape))


def distort(images: np.ndarray, distortions: np.ndarray) -> np.ndarray:
    """Drawings [...,C,H,W] in [0, 1] on white, each under its distortion [...,5,5,2]."""
    planes = images.reshape(-1, *images.shape[-2:])
    grids = distortions.reshape(-1, *distortions.shape[-3:]).repeat(images.shape[-3], axis=0)
    pixels = grids * np.array(images.shape[-2:]) / 2
    return warp(planes, pixels.astype(np.float32), background=1.0).reshape(images.shape)
