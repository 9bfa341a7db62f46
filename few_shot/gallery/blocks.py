"""Examples whose features lie side by side, in blocks, so that an edit copies little."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from few_shot.embed.encoder import Encoder
from few_shot.gallery.example import Example

_BYTES_A_BLOCK = 8 << 20


class Block:
    """Its examples' features are views of `features` [n, ...]."""

    def __init__(self, examples: Sequence[Example], like: "Block | None" = None) -> None:
        """`like` has the same features in the same order."""
        self.features: np.ndarray = (
            like.features if like else np.stack([x.features for x in examples])
        )
        self._measures: list[np.ndarray] = like._measures if like else []
        self.examples = tuple(
            each if each.features.base is self.features else replace(each, features=row)
            for each, row in zip(examples, self.features, strict=True)
        )
        self.ids = frozenset(each.id for each in examples)

    def vectors(self, encoder: Encoder) -> np.ndarray:
        """[n,F]"""
        if not self._measures:
            self._measures[:1] = [encoder.vectors(self.features).astype(np.float32, copy=False)]
        return self._measures[0]

    def similarities(self, queries: np.ndarray, encoder: Encoder, centre: np.ndarray) -> np.ndarray:
        """Directions [Q,F] -> [Q,n], without a second copy of the features as directions."""
        vectors = self.vectors(encoder)
        if len(self._measures) < 3:
            shrink = (np.einsum("nf,nf->n", vectors, vectors) + 1e-20) ** -0.5
            centred = vectors * shrink[:, None] - centre
            gain = (np.einsum("nf,nf->n", centred, centred) + 1e-20) ** -0.5
            self._measures[1:] = [shrink, gain]
        _, shrink, gain = self._measures
        return ((queries @ vectors.T) * shrink - (queries @ centre)[:, None]) * gain


def changed_blocks(
    blocks: tuple[Block, ...],
    removed: Collection[str],
    updated: Mapping[str, Example],
    added: Sequence[Example],
) -> tuple[Block, ...]:
    """`removed` and `updated` go by id. The same tuple comes back if nothing changes."""
    result, touched = [], {*removed, *updated}
    for block in blocks:
        if block.ids.isdisjoint(touched):
            result.append(block)
        elif kept := [updated.get(x.id, x) for x in block.examples if x.id not in removed]:
            result.append(Block(kept, block if len(kept) == len(block.ids) else None))
    if added:
        rows = max(_BYTES_A_BLOCK // added[0].features.nbytes, 1)
        if result and len(result[-1].ids) < rows:
            added = [*result.pop().examples, *added]
        result += [Block(added[start : start + rows]) for start in range(0, len(added), rows)]
    return blocks if result == [*blocks] else tuple(result)
