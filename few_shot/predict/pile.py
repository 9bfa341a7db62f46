"""What a pile of unlabelled images says about itself, on arrays."""

from collections.abc import Sequence

import numpy as np

from few_shot.core.features import unit

_MOST_SAMPLED, _AT_ONCE = 4096, 2048
_ROUNDS, _AXES = 10, 64
# Chosen for `photos`, on the sets that docs/results.md marks as those for choosing.
_SHARPNESS, _EXAMPLE_WEIGHT, _TRUST_GROWTH, _BY_SIZE, _TEMPERATURE = 18, 2, 0.7, 0.3, 2


def pile_space(vectors: Sequence[np.ndarray], axes: int, whitening: float = 0.5) -> np.ndarray:
    """N vectors [F] -> directions [N, axes or fewer], along which these images differ most.

    The weaker axes are stretched, by a `whitening` from 0 to 1, since the strongest often tell of
    light and pose.
    """
    from sklearn.utils.extmath import randomized_svd

    sample = unit(np.stack(vectors[:: len(vectors) // _MOST_SAMPLED + 1]).astype(np.float32))
    centre = sample.mean(0)
    _, sizes, basis = randomized_svd(sample - centre, axes, n_iter=4, random_state=0)
    count = max(np.count_nonzero(sizes > 1e-3 * sizes[0] + 1e-6), 1)
    basis = basis[:count].T * (sizes[:count] + 1e-6) ** -whitening
    parts = (np.stack(vectors[at : at + _AT_ONCE]) for at in range(0, len(vectors), _AT_ONCE))
    return unit(np.vstack([(unit(x) - centre) @ basis for x in parts]).astype(np.float32))


def informed(
    shares: np.ndarray,
    queries: Sequence[np.ndarray],
    examples: Sequence[np.ndarray],
    columns: np.ndarray,
) -> np.ndarray:
    """A head's probabilities [Q,K], after each class's centre has moved to its surest queries.

    `queries` and `examples` are vectors [F], and `columns` [S] the examples' classes. Nothing
    pulls the classes towards one size, and a query far from every centre moves none.
    """
    from scipy.special import softmax

    count, ways = len(examples), shares.shape[1]
    if len(queries) < 2 * ways:
        return shares
    whitening = float(np.interp(len(queries), (100, 400), (0.45, 0.7)))
    own, x = np.split(pile_space([*examples, *queries], _AXES, whitening), [count])
    np.add.at(sums := np.zeros((ways, x.shape[1]), np.float32), columns, own * _EXAMPLE_WEIGHT)
    prior = np.log(shares + 1e-9) * max(count / ways, 1) ** _TRUST_GROWTH
    cosines = np.where(sums.any(1), x @ unit(sums).T, 1)
    for _ in range(_ROUNDS):
        weights = shares**2 * np.sqrt(cosines.clip(0))
        centres = sums + weights.T @ x
        dots = x @ centres.T - weights  # Each query is compared with the others, not with itself.
        squares = (centres**2).sum(1) - weights * (2 * dots + weights)
        cosines = dots / np.sqrt(squares.clip(1e-6))
        shares = softmax(
            logits := prior + _SHARPNESS * cosines + _BY_SIZE * np.log1p(shares.sum(0)), 1
        )
    return softmax(logits / (_TEMPERATURE * max(count / ways, 1) ** _TRUST_GROWTH), 1).astype("f")
