"""Kernel pooling (Xiong et al., 2017).

Q query tokens, T text tokens, K kernels.
"""

import numpy as np

MEANS = (1.0, 0.9, 0.7, 0.5, 0.3, 0.1, -0.1, -0.3, -0.5, -0.7, -0.9)
WIDTH = 0.1  # of every kernel but the first


def soft_counts(matches: np.ndarray, exact_width: float = 0.05) -> np.ndarray:
    """(Q, T) -> (Q, K): how many of a text's tokens lie near each kernel's mean.

    `exact_width` is the first kernel's. The paper's takes identical vectors only, which contextual
    ones rarely are.
    """
    kernels = zip(MEANS, (exact_width, *[WIDTH] * (len(MEANS) - 1)), strict=True)
    return np.column_stack([_gaussian(matches - m, width).sum(axis=1) for m, width in kernels])


def _gaussian(distances: np.ndarray, width: float) -> np.ndarray:
    # The floor keeps exp away from denormal numbers, which are slow.
    return np.asarray(np.exp((np.square(distances) * (-0.5 / width**2)).clip(-80, 0)))
