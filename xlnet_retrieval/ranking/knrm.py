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
from xlnet_retrieval.ranking.weights import RankerWeights

FEATURES = (
    *Signals._fields,
    "passage_bm25",
    "passage_cosine",
    "best_match",
    "best_match_in_one_passage",
    *(f"kernel_{mean:+.1f}" for mean in MEANS),
)
_QUERY_TOKENS_AT_ONCE = 256  # bounds memory for a query as long as a document


@dataclass(frozen=True)
class Evidence:
    """What the ranker is told of one candidate."""

    signals: np.ndarray  # standardised, as fusion saw them
    passage_bm25: float  # of its best passage, as a share of what the query could score
    passage_cosine: float
    codes: Sequence[bytes]  # of its best passages


def features(
    query: np.ndarray, importance: np.ndarray, candidates: Sequence[Evidence], device: torch.device
) -> np.ndarray:
    """(B, F), from the (Q, C) projected query tokens and their (Q,) weights, which sum to 1."""
    counted = importance > 0
    tokens = torch.from_numpy(query[counted]).to(device)
    weights = torch.from_numpy(importance[counted]).to(device, torch.float32)
    matched = torch.stack([_match_features(tokens, weights, c.codes) for c in candidates])
    given = [[*c.signals, c.passage_bm25, c.passage_cosine] for c in candidates]
    return np.concatenate([given, matched.cpu().numpy()], axis=1)


def _match_features(tokens: Tensor, weights: Tensor, codes: Sequence[bytes]) -> Tensor:
    bits = tokens.shape[1]
    signs = code_signs(b"".join(codes), bits, tokens.device)  # (T, C)
    bounds = np.cumsum([0, *(len(code) * 8 // bits for code in codes)]).tolist()
    best, counts = [], []
    for part in tokens.split(_QUERY_TOKENS_AT_ONCE):
        matches = match_matrix(part, signs)  # (Q, T)
        best.append(torch.stack([matches[:, a:b].amax(dim=1) for a, b in pairwise(bounds)], dim=1))
        counts.append(soft_counts(matches))
    by_passage = torch.cat(best)  # (Q, passages)
    anywhere, together = weights @ by_passage.amax(dim=1), (weights @ by_passage).max()
    # log(1 + n), not the paper's log(n): an empty kernel should say nothing, not shout.
    return torch.cat([torch.stack([anywhere, together]), weights @ torch.cat(counts).log1p()])


def score(weights: RankerWeights, table: np.ndarray, length: float) -> np.ndarray:
    """(B,) scores for a (B, F) table of features. `length` is `fusion.query_length`."""
    pairs = weights.matrix(plain.FEATURES if weights.is_plain else FEATURES)  # (F, 2)
    return np.asarray(table @ (pairs @ [1 - length, length]))
