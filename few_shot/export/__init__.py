"""Graphs for ONNX Runtime and Paddle Inference, each checked against the model that it is from."""

from typing import TYPE_CHECKING

from few_shot.lazy import lazy_names

if TYPE_CHECKING:
    from few_shot.export.exporting import export_model

__all__ = ["export_model"]

__getattr__ = lazy_names(__name__, {"export_model": ".exporting"})
