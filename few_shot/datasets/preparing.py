"""The data sets offer these two, which say how their images are prepared."""

from few_shot.images.preparing import ImageSettings, prepare_image  # noqa: F401
