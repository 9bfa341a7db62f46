"""Graphs for ONNX Runtime and Paddle Inference, each checked against the model that it is from."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
