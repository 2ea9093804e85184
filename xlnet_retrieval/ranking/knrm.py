"""The KNRM ranker.

B candidates, P passages, Q query tokens, W those with padding, T text tokens, C code bits,
F features, K kernels. The passages and tokens of a batch of candidates lie end to end.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np

from xlnet_retrieval.ranking import plain
from xlnet_retrieval.ranking.fusion import FUSED
from xlnet_retrieval.ranking.kernels import MEANS, soft_counts
from xlnet_retrieval.ranking.token_matches import (
    LANES,
    Codes,
    TokenMatcher,
    as_matches,
    as_pair_matches,
    pair_levels,
    side_by_side,
)
from xlnet_retrieval.records import RankerWeights

# BM25 is a share of what the query could score.
PASSAGE_FEATURES = ("passage_bm25", "three_passages_bm25", "passage_cosine")
MATCH_FEATURES = (
    "best_match",
    "best_match_cubed",
    "best_match_in_one_passage",
    "best_match_nearby",
    "best_bigram",
    *(f"kernel_{mean:+.1f}" for mean in MEANS),
)
FEATURES = (*FUSED, *PASSAGE_FEATURES, "neighbours", *MATCH_FEATURES)
_QUERY_TOKENS_AT_ONCE = 127  # bounds memory for a query as long as a document
_MATCHES_AT_ONCE = 1 << 19  # of Q * T, so that the passes over them stay in the cache
_SIDE_BY_SIDE = 8192  # tokens
_NEARBY_TOKENS = 16  # a power of two
_WEIGHT_BESIDE_A_STOP_WORD = 0.01
# Kernels are pooled from a histogram of the matches' levels. This is each bin's (K,) share in them.
_BINS, _BIN = 128, 2
_KERNELS = soft_counts(as_matches(np.arange(_BINS)[:, None] * _BIN + (_BIN - 1) / 2))
_KERNELS[_KERNELS < 1e-12] = 0  # denormal numbers are slow


def match_features(
    query: np.ndarray, importance: np.ndarray, candidates: Sequence[Sequence[bytes]]
) -> np.ndarray:
    """(B, MATCH_FEATURES), for candidates given as the token codes of their best passages.

    `query` holds the (Q, C) projected tokens, and `importance` their (Q,) weights, which sum to 1.
    A candidate with no codes has 0 for each feature.
    """
    table = np.zeros((len(candidates), len(MATCH_FEATURES)))
    tokens = np.array([sum(map(len, codes)) for codes in candidates]) * 8 // query.shape[1]
    coded = np.flatnonzero(tokens)
    batches = tokens[coded].cumsum() * min(len(query), _QUERY_TOKENS_AT_ONCE) // _MATCHES_AT_ONCE
    weights = importance.astype(np.float32)
    for rows in filter(len, np.split(coded, np.flatnonzero(np.diff(batches)) + 1)):
        table[rows] = _batch_features(query, weights, [candidates[row] for row in rows])
    return table


def _batch_features(
    query: np.ndarray, weights: np.ndarray, candidates: Sequence[Sequence[bytes]]
) -> np.ndarray:
    codes = Codes.of(list(chain.from_iterable(candidates)))
    first_passages = np.cumsum([0, *map(len, candidates[:-1])])  # (B,)
    starts = codes.starts[first_passages]  # (B,) in tokens
    lengths = np.diff(starts, append=len(codes.tokens))
    # A window begins at every second token, and ends within its candidate.
    places = np.arange(len(codes.tokens)) - starts.repeat(lengths)
    windows = np.flatnonzero(
        (places % 2 == 0) & (places + _NEARBY_TOKENS <= lengths.repeat(lengths))
    )

    @lru_cache(maxsize=1)
    def levels_of(*tokens: int) -> np.ndarray:
        return TokenMatcher(query[list(tokens)]).levels(codes.tokens)

    # A short query's stop words fit in the padding, and its bigrams then need no second product.
    sums, weighted = [], np.flatnonzero(weights) if len(query) > LANES else np.arange(len(query))
    # Each is a weighted sum over the query's tokens, so a long query can go part by part.
    for at in range(0, len(weighted), _QUERY_TOKENS_AT_ONCE):
        part = weighted[at : at + _QUERY_TOKENS_AT_ONCE]
        levels = levels_of(*part.tolist())  # (T, W)
        weight = np.zeros(levels.shape[1], np.float32)
        weight[: len(part)] = weights[part]
        by_passage = as_matches(_best_by_passage(levels, codes))  # (P, W)
        best = np.maximum.reduceat(by_passage, first_passages)  # (B, W)
        ahead = _best_ahead(levels).take(windows, axis=0).astype(np.float32)
        # log(1 + n), not the paper's log(n): an empty kernel should say nothing, not shout.
        kernels = np.log1p(_histograms(levels, starts, lengths) @ _KERNELS).swapaxes(1, 2)
        # Row by row, since a large product would wake BLAS's threads.
        columns = (best, best * best * best, by_passage, ahead, kernels)
        sums.append([np.vecdot(column, weight) for column in columns])
    best, cubed, by_passage, ahead, kernels = (np.sum(p, axis=0) for p in zip(*sums, strict=True))

    by_token = np.full(len(places), -np.inf, np.float32)
    by_token[windows] = as_matches(ahead)
    return np.column_stack(
        [
            best,
            cubed,
            np.maximum.reduceat(by_passage, first_passages),
            np.where(lengths < _NEARBY_TOKENS, best, np.maximum.reduceat(by_token, starts)),
            _bigrams(levels_of, weights, codes, first_passages) * (lengths > 1),
            kernels,
        ]
    )


def _best_by_passage(levels: np.ndarray, codes: Codes) -> np.ndarray:
    """(T, W) -> (P, W)."""
    best = np.empty((len(codes.starts), levels.shape[1]), np.uint8)
    for some in side_by_side(codes.lengths, _SIDE_BY_SIDE):
        lengths = codes.lengths[some]
        steps = np.minimum(np.arange(lengths[0])[:, None], lengths - 1)  # the last one again
        best[some] = levels.take(codes.starts[some] + steps, axis=0).max(axis=0)
    return best


def _best_ahead(levels: np.ndarray) -> np.ndarray:
    """The best match in the window of `_NEARBY_TOKENS` that begins at each token, if one does."""
    reach = 1
    while reach < _NEARBY_TOKENS:
        levels = np.maximum(levels[:-reach], levels[reach:])
        reach *= 2
    return levels


def _histograms(levels: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """(T, W) -> (B, W, bins): how many of each candidate's matches fall in each bin."""
    width, bins = levels.shape[1], levels.reshape(-1) // _BIN
    offsets = np.tile(np.arange(0, width * _BINS, _BINS, dtype=np.uint16), lengths.max())
    counts = [
        np.bincount(bins[start : start + size] + offsets[:size], minlength=width * _BINS)
        for start, size in zip((starts * width).tolist(), (lengths * width).tolist(), strict=True)
    ]
    return np.array(counts, np.float32).reshape(len(starts), width, _BINS)


def _bigrams(
    levels_of: Callable[..., np.ndarray],
    weights: np.ndarray,
    codes: Codes,
    first_passages: np.ndarray,
) -> np.ndarray:
    """(B,) how well neighbours in the query match neighbours in a text."""
    weights = weights + _WEIGHT_BESIDE_A_STOP_WORD
    weights = np.sqrt(weights[:-1] * weights[1:])  # (Q - 1,)
    total = np.zeros(len(first_passages))
    for at in range(0, len(weights), _QUERY_TOKENS_AT_ONCE):
        weight = weights[at : at + _QUERY_TOKENS_AT_ONCE]
        levels = levels_of(*range(at, at + len(weight) + 1))
        pairs = pair_levels(levels, levels.shape[1] + 1)
        pairs[codes.starts[first_passages] - 1] = 0  # a text's last token begins no pair
        best = np.maximum.reduceat(_best_by_passage(pairs, codes), first_passages)
        total += np.vecdot(as_pair_matches(best[:, : len(weight)]), weight)
    return total / (weights.sum() or 1.0)


def score(weights: RankerWeights, table: np.ndarray, length: float) -> np.ndarray:
    """(B,) scores for a (B, F) table of features. `length` is `fusion.query_length`."""
    pairs = weights.matrix(plain.FEATURES if weights.is_plain else FEATURES)  # (F, 2)
    return np.asarray(table @ (pairs @ [1 - length, length]))
