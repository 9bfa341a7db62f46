"""What the names of classes say, and how far the examples bear them out."""

from typing import Any

import numpy as np

# The figures below were chosen for `photos`, on the sets that docs/results.md marks for choosing.
NAME_SCALE = 100.0  # From cosines between images and names to logits, for classes of no examples.
LIKENESS = 0.2  # From a cosine to a class's examples to one to a name, with `standing`.
_STANDING = -0.09, -0.14  # For a class whose name says nothing, and for one whose name suits it.
_MATCH = 0.04, 0.07  # Examples' mean cosine to their own names: from no trust, to all.
_CONVINCING = 2.5  # Standard errors by which names must explain the labels, for all trust.
_BOOST, _MOST_WEIGHT = 1.3, 10.0


def contrasts(names: np.ndarray) -> np.ndarray:
    """[K,D] -> [D,K]: how each name differs from their mean. Blanks stay zero."""
    named = names.any(1, keepdims=True)
    return ((names - names.sum(0) / max(int(named.sum()), 1)) * named).T


def name_weight(match: np.ndarray, products: Any, freedom: int) -> np.ndarray:
    """Of the hints, which are images' cosines to `contrasts`, in a fit to labels of 0 and 1.

    It is 0 unless names suit their own examples, and suit them better than the others.
    `products` are labels·labels, hints·labels and hints·hints, of what the features leave open.
    """
    labels, both, hints = products
    correlation = both / np.sqrt((labels * hints).clip(1e-20))
    # A handful of examples cannot give that many standard errors, and near agreement must do.
    needed = min(_CONVINCING / max(freedom, 1) ** 0.5, 0.8)
    trust = np.interp(match, _MATCH, (0, 1)) * np.interp(correlation, (needed / 2, needed), (0, 1))
    # The regression's own slope, shrunk since names that suit only some classes harm the others.
    return trust * (_BOOST * correlation * both / hints.clip(1e-20)).clip(0, _MOST_WEIGHT)


def standing(names: np.ndarray, match: Any) -> np.ndarray:
    """[..., K]. Added to LIKENESS times an image's cosine to a class's examples, it stands in for
    the cosine to the class's name. A class whose name suits it has little need of that.
    """
    return np.interp(match * names.any(-1), _MATCH, _STANDING)
