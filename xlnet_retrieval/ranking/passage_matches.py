"""Matching a query's tokens with those of many passages, and pooling the matches by passage.

Pooling a whole matrix of matches is slow, since it leaves the cache and each passage is short. So
the passages go side by side, longest first: each step matches the next token of all that have one.

Q query tokens, P passages, T their tokens, C code bits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.records import CODE_BITS, CODE_BYTES

# A triangular kernel: it counts near matches as KNRM's Gaussian does, with no exp.
_KERNEL_MEAN, _KERNEL_REACH = 0.8, 0.4
# On this grid float32 adds a query's weights exactly, so no match depends on its neighbours.
_GRID = 2.0**-23
_SIDE_BY_SIDE = 512  # passages, at most


class Matches(NamedTuple):
    """Each is (Q, P). A match is an estimate of two tokens' cosine."""

    best: np.ndarray
    mean: np.ndarray
    bigram: np.ndarray  # the best mean of a match and that of the two tokens before
    near: np.ndarray  # a soft count of the matches near the kernel's mean


def pooled_matches(query: np.ndarray, codes: Sequence[bytes], opens: np.ndarray) -> Matches:
    """Match (Q, C) projected query tokens with the passages' token codes.

    A bigram may begin in the passage before, except where the (P,) mask `opens` is set.
    """
    lengths = np.fromiter(map(len, codes), np.int64) // CODE_BYTES
    starts = np.cumsum(lengths) - lengths
    tokens = np.frombuffer(b"".join(codes), np.uint8).reshape(-1, CODE_BYTES)
    scaled = query / np.abs(query).sum(axis=1, keepdims=True).clip(1e-12)
    weights = (np.round(scaled.T / _GRID) * _GRID).astype(np.float32, order="C")  # (C, Q)
    pooled = np.empty((len(Matches._fields), len(codes), len(query)), np.float32)
    longest_first = np.argsort(-lengths, kind="stable")
    for some in np.array_split(longest_first, -(-len(codes) // _SIDE_BY_SIDE)):
        pooled[:, some] = _pooled(weights, tokens, starts[some], lengths[some], opens[some])
    return Matches(*np.ascontiguousarray(pooled.swapaxes(1, 2)))


def _pooled(
    weights: np.ndarray,
    tokens: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    opens: np.ndarray,
) -> list[np.ndarray]:
    """The fields of `Matches` as (P, Q), for passages in descending order of length.

    The loop's arrays are flat, and its matches are measured from the kernel's mean.
    """
    passages, width = len(starts), weights.shape[1]
    # With bits of 0 and 1 for the signs, a match is twice the product less the weights' sum.
    doubled = 2 * weights
    offsets = np.tile(weights.sum(axis=0) + np.float32(_KERNEL_MEAN), passages)
    bits = np.empty((passages, CODE_BITS), np.float32)

    def matches_at(places: np.ndarray) -> np.ndarray:
        some = bits[: len(places)]
        some.reshape(-1)[:] = np.unpackbits(tokens.take(places, axis=0))
        found = (some @ doubled).reshape(-1)
        found -= offsets[: len(found)]
        return found

    best, bigram = np.full((2, passages * width), -np.inf, np.float32)
    total, near, zeros, spare = np.zeros((4, passages * width), np.float32)
    before = matches_at(starts - 1)
    before.reshape(passages, width)[opens] = -_KERNEL_MEAN
    for step, left in enumerate(np.searchsorted(-lengths, -np.arange(lengths[0])).tolist()):
        matches, end = matches_at(starts[:left] + step), left * width
        work = spare[:end]
        np.maximum(best[:end], matches, out=best[:end])
        total[:end] += matches
        np.add(matches[1:], before[: end - 1], out=work[1:])
        np.maximum(bigram[:end], work, out=bigram[:end])
        np.subtract(_KERNEL_REACH, np.abs(matches, out=work), out=work)
        near[:end] += np.maximum(work, zeros[:end], out=work)
        before = matches

    best, total, bigram, near = (a.reshape(passages, width) for a in (best, total, bigram, near))
    bigram[:, 0] = best[:, 0] - _KERNEL_MEAN  # the query's first token has none before it
    mean = total / lengths[:, None].astype(np.float32)
    return [
        best + _KERNEL_MEAN,
        mean + _KERNEL_MEAN,
        bigram / 2 + _KERNEL_MEAN,
        near / _KERNEL_REACH,
    ]
