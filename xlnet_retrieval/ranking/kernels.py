"""Kernel pooling (Xiong et al., 2017).

Q query tokens, T text tokens, B texts that lie end to end among those, K kernels, C code bits.
"""

from collections.abc import Sequence

import numpy as np

MEANS = (1.0, 0.9, 0.7, 0.5, 0.3, 0.1, -0.1, -0.3, -0.5, -0.7, -0.9)
# The paper's first kernel takes identical vectors only, which contextual ones rarely are.
WIDTHS = (0.05, *[0.1] * 10)

_BYTE_SIGNS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1) * np.float32(2) - 1


def code_signs(codes: bytes, bits: int) -> np.ndarray:
    """Unpack stored token codes to (T, C) of plus and minus one, in float32."""
    return _BYTE_SIGNS.take(np.frombuffer(codes, np.uint8), axis=0).reshape(-1, bits)


def match_matrix(query: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """(Q, T) estimates of the cosine. The query keeps its magnitudes; its own code gives 1."""
    return np.asarray((query / np.abs(query).sum(axis=1, keepdims=True).clip(1e-12)) @ signs.T)


def soft_counts(
    matches: np.ndarray, starts: np.ndarray, widths: Sequence[float] = WIDTHS
) -> np.ndarray:
    """(Q, T) -> (Q, B, K): how many tokens of each text lie near each kernel's mean.

    `starts` holds the place of each text's first token. No text is empty.
    """
    counts = np.empty((len(matches), len(starts), len(MEANS)), matches.dtype)
    nearness = np.empty_like(matches)
    for kernel, (mean, width) in enumerate(zip(MEANS, widths, strict=True)):
        np.subtract(matches, mean, out=nearness)
        nearness *= nearness
        nearness *= -0.5 / width**2
        # The floor keeps exp away from denormal numbers, which are slow.
        np.exp(nearness.clip(-60, 0, out=nearness), out=nearness)
        counts[..., kernel] = np.add.reduceat(nearness, starts, axis=1)
    return counts
