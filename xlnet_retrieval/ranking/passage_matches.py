"""Pooling a query's token matches by passage.

Q query tokens, W those with padding, P passages, N of them with up to L tokens, C code bits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.ranking.token_matches import (
    ZERO_LEVEL,
    Codes,
    TokenMatcher,
    as_matches,
    as_pair_matches,
    pair_levels,
    side_by_side,
)

# A triangular kernel about 0.8 that reaches 0.4 each way, in levels. It counts near matches as
# KNRM's Gaussian does, with no exp.
_KERNEL_FOOT, _KERNEL_REACH = round(1.4 * ZERO_LEVEL), round(0.4 * ZERO_LEVEL)
_SIDE_BY_SIDE = 4000  # tokens
# What stands for a token's best match in a passage without its word, and in one with it.
_WITHOUT_WORD, _WITH_WORD = 0.3, 0.9


class PooledMatches(NamedTuple):
    """Each is (Q, P)."""

    best: np.ndarray
    mean: np.ndarray
    bigram: np.ndarray  # the best mean of a match and that of the two tokens before
    near: np.ndarray  # a soft count of the matches near the kernel's mean


def pooled_matches(
    query: np.ndarray, passages: Sequence[bytes], opens: np.ndarray
) -> PooledMatches:
    """Match (Q, C) projected query tokens with the passages' token codes.

    A bigram may begin in the passage before, except where the (P,) mask `opens` is set.
    """
    matcher, codes = TokenMatcher(query), Codes.of(passages)
    pooled = np.empty((len(PooledMatches._fields), len(passages), matcher.width), np.float32)
    for some in side_by_side(codes.lengths, _SIDE_BY_SIDE):
        lengths = codes.lengths[some]
        steps = np.arange(-1, lengths[0])[:, None]  # from the token before each passage
        tokens = codes.tokens.take((codes.starts[some] + steps).reshape(-1), axis=0, mode="clip")
        levels = matcher.levels(tokens).reshape(len(steps), len(some), -1)  # (1 + L, N, W)
        levels[0, opens[some]] = ZERO_LEVEL
        pooled[:, some] = _pooled(levels, steps[1:] >= lengths)
    best, total, pairs, near = np.ascontiguousarray(pooled.swapaxes(1, 2)[:, : len(query)])
    best = as_matches(best)
    # The query's first token has none before it.
    bigram = np.vstack([best[:1] / 2, as_pair_matches(pairs[:-1])])
    mean = as_matches(total / codes.lengths.astype(np.float32))
    return PooledMatches(best, mean, bigram, near / _KERNEL_REACH)


def word_matches(holds: np.ndarray) -> PooledMatches:
    """Stand-ins for the matches, from a (Q, P) mask of the passages with each token's word."""
    present = holds.astype(np.float32)
    best = _WITHOUT_WORD + (_WITH_WORD - _WITHOUT_WORD) * present
    bigram = (best + np.vstack([np.zeros_like(best[:1]), best[:-1]])) / 2
    return PooledMatches(best, np.zeros_like(best), bigram, present)


def _pooled(levels: np.ndarray, padding: np.ndarray) -> list[np.ndarray]:
    """(N, W) the best level, their sum, the best pair that begins there, and the kernel's sum."""
    own, pairs = levels[1:], pair_levels(levels, levels[0].size + 1)[:-1]
    own[padding] = pairs[padding] = 0
    near = np.maximum(own, np.full_like(own[0], _KERNEL_FOOT))  # a scalar would take 5x the time
    near -= _KERNEL_FOOT
    np.minimum(near, 2 * _KERNEL_REACH - near, out=near)
    wide = np.min_scalar_type(255 * len(own))
    return [own.max(axis=0), own.sum(0, wide), pairs.max(axis=0), near.sum(0, wide)]
