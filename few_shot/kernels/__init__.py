"""Numba kernels for Conv4's blocks, on float32 arrays laid out [tasks, images, H, W, channels].

They know neither Paddle nor few-shot learning. docs/performance.md says how they fit together.
"""
