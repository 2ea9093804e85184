"""The KNRM ranker.

B candidates, P passages, Q query tokens, T text tokens, C code bits, F features. The passages and
tokens of a batch of candidates lie end to end, with no padding.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from xlnet_retrieval.ranking import plain
from xlnet_retrieval.ranking.fusion import Signals
from xlnet_retrieval.ranking.kernels import MEANS, code_signs, match_matrix, soft_counts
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
FEATURES = (*Signals._fields, *PASSAGE_FEATURES, "neighbours", *MATCH_FEATURES)
_QUERY_TOKENS_AT_ONCE = 256  # bounds memory for a query as long as a document
_MATCHES_AT_ONCE = 1 << 18  # of Q * T, so that the passes over them stay in the cache
_NEARBY_TOKENS = 16  # a power of two
_FEEDBACK_SHARPNESS = 2.0
_WEIGHT_BESIDE_A_STOP_WORD = 0.01


def neighbours(vectors: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(B,) how like the best of the other candidates each is, from (B, D) vectors and their scores.

    This is pseudo-relevance feedback. It helps where a query has several relevant documents.
    """
    trust = np.exp(_FEEDBACK_SHARPNESS * (scores - scores.max())) * (1 - np.eye(len(scores)))
    return np.asarray((trust * (vectors @ vectors.T)).sum(axis=1) / trust.sum(axis=1).clip(1e-30))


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
    bits, codes = query.shape[1], list(chain.from_iterable(candidates))
    signs = code_signs(b"".join(codes), bits)  # (T, C)
    passage_starts = np.cumsum([0, *map(len, codes[:-1])]) * 8 // bits  # (P,) in tokens
    first_passages = np.cumsum([0, *map(len, candidates[:-1])])  # (B,)
    starts = passage_starts[first_passages]  # (B,) in tokens
    lengths = np.diff(starts, append=len(signs))

    # Each is a weighted sum over the query's tokens, so a long query can go part by part.
    sums = []
    for at in range(0, len(query), _QUERY_TOKENS_AT_ONCE):
        part = slice(at, at + _QUERY_TOKENS_AT_ONCE)
        matches, weight = match_matrix(query[part], signs), weights[part]  # (Q, T), (Q,)
        bigrams = _bigrams(matches, weight, starts, lengths)
        matches, weight = matches[weight > 0], weight[weight > 0]
        by_passage = np.maximum.reduceat(matches, passage_starts, axis=1)  # (Q, P)
        best = np.maximum.reduceat(by_passage, first_passages, axis=1)  # (Q, B)
        # log(1 + n), not the paper's log(n): an empty kernel should say nothing, not shout.
        kernels = np.log1p(soft_counts(matches, starts))
        columns = (best, best**3, by_passage, _best_ahead(matches), kernels)
        sums.append([*(np.tensordot(weight, column, 1) for column in columns), bigrams])
    best, cubed, by_passage, ahead, kernels, bigrams = (
        np.sum(parts, axis=0) for parts in zip(*sums, strict=True)
    )

    # A window begins at every second token, and ends within its candidate.
    places = np.arange(len(signs)) - starts.repeat(lengths)
    is_window = (places % 2 == 0) & (places + _NEARBY_TOKENS <= lengths.repeat(lengths))
    nearby = np.maximum.reduceat(np.where(is_window, ahead, -np.inf), starts)
    return np.column_stack(
        [
            best,
            cubed,
            np.maximum.reduceat(by_passage, first_passages),
            np.where(lengths < _NEARBY_TOKENS, best, nearby),
            bigrams[0] / bigrams[1].clip(1e-9),
            kernels,
        ]
    )


def _best_ahead(matches: np.ndarray) -> np.ndarray:
    """(Q, T) the best match in the window of `_NEARBY_TOKENS` that begins at each token."""
    best, reach = matches.copy(), 1
    while reach < _NEARBY_TOKENS:
        best[:, :-reach] = np.maximum(best[:, :-reach], best[:, reach:])
        reach *= 2
    return best


def _bigrams(
    matches: np.ndarray, weights: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """(2, B) how well neighbours in the query match neighbours in a text, and their weight."""
    weights = weights + _WEIGHT_BESIDE_A_STOP_WORD
    weights = np.sqrt(weights[:-1] * weights[1:])  # (Q - 1,)
    pairs = matches[:-1].copy()
    pairs[:, :-1] += matches[1:, 1:]
    pairs[:, starts + lengths - 1] = -2  # the least: a text's last token begins no pair
    best = weights @ np.maximum.reduceat(pairs, starts, axis=1) / 2
    return np.stack([best, np.full_like(best, weights.sum())]) * (lengths > 1)


def score(weights: RankerWeights, table: np.ndarray, length: float) -> np.ndarray:
    """(B,) scores for a (B, F) table of features. `length` is `fusion.query_length`."""
    pairs = weights.matrix(plain.FEATURES if weights.is_plain else FEATURES)  # (F, 2)
    return np.asarray(table @ (pairs @ [1 - length, length]))
