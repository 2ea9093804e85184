"""Kernel pooling (Xiong et al., 2017).

Q query tokens, T text tokens, K kernels.
"""

import math

import numpy as np

MEANS = (1.0, 0.9, 0.7, 0.5, 0.3, 0.1, -0.1, -0.3, -0.5, -0.7, -0.9)
WIDTH = 0.1  # of every kernel but the first
_MIDDLE, _SPACING = MEANS.index(0.1), 0.2


def soft_counts(matches: np.ndarray, exact_width: float = 0.05) -> np.ndarray:
    """(Q, T) -> (Q, K): how many of a text's tokens lie near each kernel's mean.

    `exact_width` is the first kernel's. The paper's takes identical vectors only, which contextual
    ones rarely are.
    """
    counts = np.empty((len(matches), len(MEANS)), matches.dtype)
    counts[:, 0] = _gaussian(matches - 1, exact_width).sum(axis=1)
    # The other kernels are evenly spaced, so each is the one before it times one fixed factor:
    # exp(-(x - n s)^2 / 2w^2) = exp(-x^2 / 2w^2) * exp(x s / w^2)^n * exp(-(n s)^2 / 2w^2).
    offsets = matches - MEANS[_MIDDLE]
    middle = _gaussian(offsets, WIDTH)
    counts[:, _MIDDLE] = middle.sum(axis=1)
    upward = np.exp(offsets * (_SPACING / WIDTH**2))
    for kernels, factor in (
        (range(_MIDDLE - 1, 0, -1), upward),
        (range(_MIDDLE + 1, len(MEANS)), 1 / upward),
    ):
        nearness = middle.copy()
        for steps, kernel in enumerate(kernels, 1):
            nearness *= factor
            scale = math.exp(-0.5 * (steps * _SPACING / WIDTH) ** 2)
            counts[:, kernel] = nearness.sum(axis=1) * scale
    return counts


def _gaussian(distances: np.ndarray, width: float) -> np.ndarray:
    # The floor keeps exp away from denormal numbers, which are slow.
    return np.asarray(np.exp((np.square(distances) * (-0.5 / width**2)).clip(-80, 0)))
