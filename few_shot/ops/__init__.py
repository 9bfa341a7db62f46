"""Twice-differentiable operations, and the one place that picks the kernels or stock Paddle."""

from few_shot.ops.choice import conv_blocks, set_threads, use_kernels  # noqa: F401

__all__ = ["set_threads", "use_kernels"]
