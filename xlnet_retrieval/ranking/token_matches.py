"""Matching a query's tokens with stored token codes, in integers.

A match estimates two tokens' cosine: the query's token keeps its magnitudes, the text's has only
signs, and a token's own code gives 1. It is held as a level in one byte, so that pooling many
matches stays in the cache. A step of 0.008 is a tenth of the estimate's own error.

Q query tokens, W those with padding, T text tokens, C code bits, N runs of up to L tokens.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from xlnet_retrieval.records import CODE_BITS, CODE_BYTES

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.backends.session import Session

ZERO_LEVEL = 125  # level 0 is a match of -1, and twice this one of 1
LANES = 16  # the product takes twice the time unless its width is a multiple of this
_TOKENS_AT_ONCE = 4096  # whose unpacked bits fit the cache
_GRAPH_VERSION = 1  # in the cache's key


class Codes(NamedTuple):
    """The token codes of N passages, end to end."""

    tokens: np.ndarray  # (T, CODE_BYTES)
    starts: np.ndarray  # (N,)
    lengths: np.ndarray  # (N,)

    @classmethod
    def of(cls, passages: Sequence[bytes]) -> Self:
        lengths = np.fromiter(map(len, passages), np.intp, len(passages)) // CODE_BYTES
        tokens = np.frombuffer(b"".join(passages), np.uint8).reshape(-1, CODE_BYTES)
        return cls(tokens, lengths.cumsum() - lengths, lengths)


class TokenMatcher:
    """Matches (Q, C) projected query tokens. No match depends on the tokens beside it."""

    def __init__(self, query: np.ndarray) -> None:
        self.width = len(query) + -len(query) % LANES
        weights = np.zeros((CODE_BITS, self.width), np.int8)
        peaks = np.abs(query).max(axis=1).clip(1e-12)
        weights[:, : len(query)] = np.rint(query.T * (127 / peaks))
        scales = 1 / np.abs(weights).sum(axis=0, dtype=np.float32).clip(1)
        self._inputs = {"weights": weights, "scales": scales, "zeros": np.zeros_like(weights[0])}

    def levels(self, tokens: np.ndarray) -> np.ndarray:
        """The (T, W) levels of the matches with (T, CODE_BYTES) token codes."""
        parts = []
        for at in range(0, len(tokens), _TOKENS_AT_ONCE):
            signs = np.unpackbits(tokens[at : at + _TOKENS_AT_ONCE]).reshape(-1, CODE_BITS)
            signs += signs  # 0 and 2, about a zero point of 1
            parts += _product()(self._inputs | {"signs": signs})
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def as_matches(levels: np.ndarray) -> np.ndarray:
    return np.asarray(levels * np.float32(1 / ZERO_LEVEL) - np.float32(1), np.float32)


def match_matrix(query: np.ndarray, codes: bytes) -> np.ndarray:
    """The (Q, T) matches of projected query tokens with one passage's codes."""
    return as_matches(TokenMatcher(query).levels(Codes.of([codes]).tokens).T[: len(query)])


def pair_levels(levels: np.ndarray, step: int) -> np.ndarray:
    """Flat levels of the mean of each match and the one `step` further on, for `as_pair_matches`.

    The last `step` have none, and are 0.
    """
    halves, pairs = levels.reshape(-1) // 2, np.zeros(levels.size, np.uint8)
    np.add(halves[:-step], halves[step:], out=pairs[:-step])
    return pairs.reshape(levels.shape)


def as_pair_matches(levels: np.ndarray) -> np.ndarray:
    return as_matches(levels + np.float32(0.5))  # what rounding two halves down lost on average


def side_by_side(lengths: np.ndarray, tokens: int) -> Iterator[np.ndarray]:
    """Yield the rows of runs with these (N,) lengths, longest first, in batches of about `tokens`.

    numpy is slow to pool each short run, and quick to pool the (L, N, W) array of a batch.
    """
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        count = max(tokens // int(lengths[order[0]]), 1)
        yield order[:count]
        order = order[count:]


@cache
def _product() -> "Session":
    """numpy has no fast product of integers. This is three times as quick as its float32 one."""
    from xlnet_retrieval.encoder.backends.session import Graph, Session
    from xlnet_retrieval.model.cache import Arrays, cached

    def build() -> Arrays:
        graph = Graph()
        signs = graph.input("signs", np.uint8, 2), np.float32(1), np.uint8(1)
        weights = (
            graph.input("weights", np.int8, 2),
            graph.input("scales", np.float32, 1),
            graph.input("zeros", np.int8, 1),
        )
        levels = np.float32(1 / ZERO_LEVEL), np.uint8(ZERO_LEVEL)
        return graph.finished([graph("QLinearMatMul", *signs, *weights, *levels)])

    return Session(cached(("token matches", _GRAPH_VERSION), build))
