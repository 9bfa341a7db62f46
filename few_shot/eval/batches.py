"""The reference has its scoring of a loader here. A callback needs it, so it lies lower."""

from few_shot.callbacks.evaluation import evaluate  # noqa: F401
