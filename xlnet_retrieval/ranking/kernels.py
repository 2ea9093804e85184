"""Kernel pooling (Xiong et al., 2017).

Q query tokens, T text tokens, B texts that lie end to end among those, K kernels, C code bits.
"""

import math

import numpy as np

MEANS = (1.0, 0.9, 0.7, 0.5, 0.3, 0.1, -0.1, -0.3, -0.5, -0.7, -0.9)
WIDTH = 0.1  # of every kernel but the first
_MIDDLE, _SPACING = MEANS.index(0.1), 0.2

_BYTE_SIGNS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1) * np.float32(2) - 1


def code_signs(codes: bytes, bits: int) -> np.ndarray:
    """Unpack stored token codes to (T, C) of plus and minus one, in float32."""
    return _BYTE_SIGNS.take(np.frombuffer(codes, np.uint8), axis=0).reshape(-1, bits)


def match_matrix(query: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """(Q, T) estimates of the cosine. The query keeps its magnitudes; its own code gives 1."""
    return np.asarray((query / np.abs(query).sum(axis=1, keepdims=True).clip(1e-12)) @ signs.T)


def soft_counts(matches: np.ndarray, starts: np.ndarray, exact_width: float = 0.05) -> np.ndarray:
    """(Q, T) -> (Q, B, K): how many tokens of each text lie near each kernel's mean.

    `starts` holds the place of each text's first token. No text is empty. `exact_width` is the
    first kernel's. The paper's takes identical vectors only, which contextual ones rarely are.
    """
    counts = np.empty((len(matches), len(starts), len(MEANS)), matches.dtype)
    counts[..., 0] = np.add.reduceat(_gaussian(matches - 1, exact_width), starts, axis=1)
    # The other kernels are evenly spaced, so each is the one before it times one fixed factor:
    # exp(-(x - n s)^2 / 2w^2) = exp(-x^2 / 2w^2) * exp(x s / w^2)^n * exp(-(n s)^2 / 2w^2).
    offsets = matches - MEANS[_MIDDLE]
    middle = _gaussian(offsets, WIDTH)
    counts[..., _MIDDLE] = np.add.reduceat(middle, starts, axis=1)
    upward = np.exp(offsets * (_SPACING / WIDTH**2))
    for kernels, factor in (
        (range(_MIDDLE - 1, 0, -1), upward),
        (range(_MIDDLE + 1, len(MEANS)), 1 / upward),
    ):
        nearness = middle.copy()
        for steps, kernel in enumerate(kernels, 1):
            nearness *= factor
            scale = math.exp(-0.5 * (steps * _SPACING / WIDTH) ** 2)
            counts[..., kernel] = np.add.reduceat(nearness, starts, axis=1) * scale
    return counts


def _gaussian(distances: np.ndarray, width: float) -> np.ndarray:
    # The floor keeps exp away from denormal numbers, which are slow.
    return np.asarray(np.exp((np.square(distances) * (-0.5 / width**2)).clip(-80, 0)))
