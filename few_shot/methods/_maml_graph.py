"""MAML's inner steps on Conv4, with the derivatives written out, so that a graph can hold them.

Maps are [N,H,W,C], and a convolution is a product with their windows. No size but N is free.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from few_shot.core.shots import class_sizes, pulls, repeats_for
from few_shot.ops.stock import NORM_EPSILON


class _Layer(NamedTuple):
    """What one block's backward pass needs."""

    windows: Tensor  # [N,H,W,9·I]
    standard: Tensor  # [N,H,W,O]
    moments: tuple[Tensor, Tensor]  # the mean, and one over the deviation
    winners: Tensor  # [N,h,2,w,2,O], each place's share of its pooled output's derivative


def adapted_logits(
    weights: Sequence[Tensor], rates: Sequence[Any], steps: int, task: Sequence[Tensor]
) -> Tensor:
    """`weights` are four for each block, and the head's two. With no blocks, inputs are vectors.

    task: the support's inputs [S, ...], their one-hot labels [S,K], and the queries' [Q, ...].
    Returns logits [Q,K], which are NaN if K is more than the head has.
    """
    support, labels, query = task
    ways = weights[-1].shape[0]
    numbers = paddle.ones_like(labels[0]).cumsum().unsqueeze(1)
    placing = (numbers == paddle.arange(1, ways + 1, dtype="float32")).astype("float32")  # [K,k]
    targets, spare = paddle.matmul(labels, placing), (placing.sum(0) - 1) * 1e9
    counts = class_sizes(labels)
    in_loss = (counts * numbers.max()) ** -1
    repeats = repeats_for(counts)
    in_norm = (repeats / repeats.sum()).reshape([-1, 1, 1, 1])
    if len(weights) > 2:
        support, query = (each.transpose([0, 2, 3, 1]) for each in (support, query))
    for _ in range(steps):
        features, layers = _forward(support, weights, in_norm)
        shares = F.softmax(features @ weights[-2] + weights[-1] + spare)
        named = paddle.matmul(shares, placing, transpose_y=True)  # Without the spare outputs.
        errors = (shares - targets) * in_loss * pulls(named, labels, counts)
        slopes = [paddle.matmul(features, errors, transpose_x=True), errors.sum(0)]
        incoming = paddle.matmul(errors, weights[-2], transpose_y=True)
        slopes = [*_backward(incoming, layers, weights, in_norm), *slopes]
        weights = [x - rate * y for x, y, rate in zip(weights, slopes, rates, strict=True)]
    moments = [layer.moments for layer in _forward(support, weights, in_norm)[1]]
    logits = _forward(query, weights, in_norm, moments)[0] @ weights[-2] + weights[-1]
    return paddle.matmul(logits, placing, transpose_y=True) / placing.sum(1)


def _forward(
    x: Tensor, weights: Sequence[Tensor], shares: Tensor, given: Any = None
) -> tuple[Tensor, list[_Layer]]:
    """A convolution's bias is left out, since BatchNorm takes it away again."""
    layers: list[_Layer] = []
    for start in range(0, len(weights) - 2, 4):
        kernel, _, scale, shift = weights[start : start + 4]
        width, (rows, columns) = kernel.shape[0], (side // 2 for side in x.shape[1:3])
        y = (windows := _windows(x)) @ kernel.transpose([2, 3, 1, 0]).reshape([-1, width])
        mean = given[start // 4][0] if given else _mean(y, shares)
        gain = (
            given[start // 4][1]
            if given
            else (_mean((y - mean) ** 2, shares) + NORM_EPSILON).rsqrt()
        )
        standard = (y - mean) * gain
        pools = (standard * scale + shift)[:, : 2 * rows, : 2 * columns]
        pools = pools.reshape([-1, rows, 2, columns, 2, width])
        peaks = pools.max([2, 4], keepdim=True)
        winners = (pools == peaks).astype("float32")  # Ties come from equal windows, and may share.
        winners = winners * ((peaks > 0).astype("float32") / winners.sum([2, 4], keepdim=True))
        layers.append(_Layer(windows, standard, (mean, gain), winners))
        x = F.relu(peaks).reshape([-1, rows, columns, width])
    return (
        x.transpose([0, 3, 1, 2]).reshape([-1, int(np.prod(x.shape[1:]))]) if layers else x
    ), layers


def _backward(
    incoming: Tensor, layers: Sequence[_Layer], weights: Sequence[Tensor], shares: Tensor
) -> list[Any]:
    slopes: list[Any] = []
    for depth, (windows, standard, (_, gain), winners) in reversed([*enumerate(layers)]):
        kernel, _, scale, _ = weights[4 * depth : 4 * depth + 4]
        (_, rows, _, columns, _, width), sides = winners.shape, standard.shape[1:3]
        if not slopes:
            incoming = incoming.reshape([-1, width, rows, columns]).transpose([0, 2, 3, 1])
        spread = winners * incoming.reshape([-1, rows, 1, columns, 1, width])
        spread = _padded(
            spread.reshape([-1, 2 * rows, 2 * columns, width]), 0, *(x % 2 for x in sides)
        )
        by_scale, by_shift = (each.sum([0, 1, 2]) for each in (spread * standard, spread))
        through = (by_shift + standard * by_scale) * shares * (1 / (sides[0] * sides[1]))
        own = (spread - through) * (scale * gain)
        by_kernel = paddle.matmul(
            windows.reshape([-1, 9 * kernel.shape[1]]), own.reshape([-1, width]), transpose_x=True
        )
        slopes[:0] = (
            by_kernel.reshape([3, 3, -1, width]).transpose([3, 2, 0, 1]),
            0,
            by_scale,
            by_shift,
        )
        if depth:
            incoming = _windows(own, -1) @ kernel.transpose([2, 3, 0, 1]).reshape([9 * width, -1])
    return slopes


def _windows(x: Tensor, order: int = 1) -> Tensor:
    """[N,H,W,C] -> [N,H,W,9·C]"""
    (rows, columns), padded = x.shape[1:3], _padded(x, 1, 1, 1)
    parts = [padded[:, y : y + rows, z : z + columns] for y in range(3) for z in range(3)]
    return paddle.concat(parts[::order], axis=3)


def _padded(x: Tensor, before: int, below: int, right: int) -> Tensor:
    for axis, after, edge in (1, below, np.s_[:, :1]), (2, right, np.s_[:, :, :1]):
        zeros = paddle.zeros_like(x[edge])
        x = paddle.concat([*[zeros] * before, x, *[zeros] * after], axis) if after else x
    return x


def _mean(x: Tensor, shares: Tensor) -> Tensor:
    return (x.mean([1, 2], keepdim=True) * shares).sum([0, 1, 2])
