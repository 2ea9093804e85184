"""The KNRM ranker. B candidates, Q query tokens, T text tokens, C code bits, F features."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from xlnet_retrieval.ranking import plain
from xlnet_retrieval.ranking.fusion import Signals
from xlnet_retrieval.ranking.kernels import MEANS, code_signs, match_matrix, soft_counts
from xlnet_retrieval.records import RankerWeights

FEATURES = (
    *Signals._fields,
    "passage_bm25",
    "three_passages_bm25",
    "passage_cosine",
    "neighbours",
    "best_match",
    "best_match_cubed",
    "best_match_in_one_passage",
    "best_match_nearby",
    "best_bigram",
    *(f"kernel_{mean:+.1f}" for mean in MEANS),
)
_QUERY_TOKENS_AT_ONCE = 256  # bounds memory for a query as long as a document
_NEARBY_TOKENS = 16
_FEEDBACK_SHARPNESS = 2.0
_WEIGHT_BESIDE_A_STOP_WORD = 0.01


@dataclass(frozen=True)
class Evidence:
    """What the ranker is told of one candidate."""

    signals: np.ndarray  # standardised, as fusion saw them
    passage_bm25: float  # of its best passage, as a share of what the query could score
    three_passages_bm25: float
    passage_cosine: float
    neighbours: float
    codes: Sequence[bytes]  # of its best passages


def neighbours(vectors: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(B,) how like the best of the other candidates each is, from (B, D) vectors and their scores.

    This is pseudo-relevance feedback. It helps where a query has several relevant documents.
    """
    trust = np.exp(_FEEDBACK_SHARPNESS * (scores - scores.max())) * (1 - np.eye(len(scores)))
    return np.asarray((trust * (vectors @ vectors.T)).sum(axis=1) / trust.sum(axis=1).clip(1e-30))


def features(
    query: np.ndarray, importance: np.ndarray, candidates: Sequence[Evidence], device: torch.device
) -> np.ndarray:
    """(B, F), from the (Q, C) projected query tokens and their (Q,) weights, which sum to 1."""
    tokens = torch.from_numpy(query).to(device)
    weights = torch.from_numpy(importance).to(device, torch.float32)
    matched = torch.stack([_match_features(tokens, weights, c.codes) for c in candidates])
    given = [
        [*c.signals, c.passage_bm25, c.three_passages_bm25, c.passage_cosine, c.neighbours]
        for c in candidates
    ]
    return np.concatenate([given, matched.cpu().numpy()], axis=1)


def _match_features(tokens: Tensor, weights: Tensor, codes: Sequence[bytes]) -> Tensor:
    """Each is a weighted sum over the query's tokens, so a long query can go part by part."""
    bits = tokens.shape[1]
    signs = code_signs(b"".join(codes), bits, tokens.device)  # (T, C)
    bounds = np.cumsum([0, *(len(code) * 8 // bits for code in codes)]).tolist()
    sums = []
    for part, weight in zip(
        *(t.split(_QUERY_TOKENS_AT_ONCE) for t in (tokens, weights)), strict=True
    ):
        matches = match_matrix(part, signs)  # (Q, T)
        bigrams = _bigrams(matches, weight)
        matches, weight = matches[weight > 0], weight[weight > 0]
        by_passage = torch.stack([matches[:, a:b].amax(dim=1) for a, b in pairwise(bounds)], dim=1)
        best = by_passage.amax(dim=1, keepdim=True)
        nearby = matches.unfold(1, min(_NEARBY_TOKENS, len(signs)), 2).amax(dim=2)
        # log(1 + n), not the paper's log(n): an empty kernel should say nothing, not shout.
        columns = (best, best**3, by_passage, nearby, soft_counts(matches).log1p())
        sums.append([*(weight @ column for column in columns), bigrams])
    best, cubed, by_passage, nearby, kernels, bigrams = (
        torch.stack(parts).sum(dim=0) for parts in zip(*sums, strict=True)
    )
    singles = [by_passage.max(), nearby.max(), bigrams[0] / bigrams[1].clamp_min(1e-9)]
    return torch.cat([best, cubed, torch.stack(singles), kernels])


def _bigrams(matches: Tensor, weights: Tensor) -> Tensor:
    """How well neighbours in the query match neighbours in the text, and their total weight."""
    if min(matches.shape) < 2:
        return matches.new_zeros(2)
    weights = weights + _WEIGHT_BESIDE_A_STOP_WORD
    weights = (weights[:-1] * weights[1:]).sqrt()  # (Q - 1,)
    best = (matches[:-1, :-1] + matches[1:, 1:]).amax(dim=1) / 2
    return torch.stack([weights @ best, weights.sum()])


def score(weights: RankerWeights, table: np.ndarray, length: float) -> np.ndarray:
    """(B,) scores for a (B, F) table of features. `length` is `fusion.query_length`."""
    pairs = weights.matrix(plain.FEATURES if weights.is_plain else FEATURES)  # (F, 2)
    return np.asarray(table @ (pairs @ [1 - length, length]))
