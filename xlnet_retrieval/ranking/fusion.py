"""Score fusion. Rank fusion loses to BM25 alone on long documents, so scores are added.

Each array has one score for each of a query's candidates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.records import RankerWeights

SHORT_QUERY, LONG_QUERY = 8, 64  # tokens
SHORT_DOCUMENT, LONG_DOCUMENT = 8, 32  # passages
WHOLE_DOCUMENT_WEIGHT = 0.2  # in the dense score


class Signals(NamedTuple):
    document_bm25: np.ndarray
    window_bm25: np.ndarray
    dense: np.ndarray


FUSED = (*Signals._fields, "feedback")

# A spread much smaller than this is noise, and among few candidates it must not be blown up.
_LEAST_SPREAD = np.array([0.2, 0.2, 0.01])
_SHORT_WEIGHTS = np.array([0.25, 0.25, 0.5, 0.25])
_LONG_WEIGHTS = np.array([0.4, 0.4, 0.2, 0.25])
_BM25_ALONE = np.array([1.0, 0.0, 0.0, 0.0])


def query_length(tokens: int) -> float:
    """0 for a short query, rising to 1 for a long one."""
    return float(np.interp(np.log(max(tokens, 1)), np.log([SHORT_QUERY, LONG_QUERY]), [0, 1]))


def document_length(passages: Sequence[int]) -> float:
    """0 for short documents, rising to 1 for long ones, from their counts of passages."""
    typical = np.log(np.maximum(passages, 1)).mean()
    return float(np.interp(typical, np.log([SHORT_DOCUMENT, LONG_DOCUMENT]), [0, 1]))


def best_three(cosines: Sequence[np.ndarray]) -> np.ndarray:
    """(3, candidates) each one's best passage cosines in descending order. NaN if it has fewer."""
    counts = np.fromiter(map(len, cosines), np.intp, len(cosines))
    left, firsts = np.concatenate(cosines), counts.cumsum() - counts
    best = np.empty((3, len(counts)), np.float32)
    for row in best:
        row[:] = np.maximum.reduceat(left, firsts)
        places = np.flatnonzero(left == row.repeat(counts))
        left[places[places.searchsorted(firsts)]] = -np.inf
    return np.where(best > -np.inf, best, np.nan)


def dense_score(three: np.ndarray, whole_document: np.ndarray) -> np.ndarray:
    """From the candidates' `best_three` passage cosines, and those of their document vectors."""
    mean = np.nansum(three, axis=0) / (three > -np.inf).sum(axis=0)
    return np.asarray(0.5 * three[0] + 0.3 * mean + WHOLE_DOCUMENT_WEIGHT * whole_document)


def standardise(signals: Signals) -> np.ndarray:
    """(candidates, signals), each column with mean 0 and a spread of about 1."""
    scores = np.stack(signals, axis=1).astype(np.float64)
    return np.asarray((scores - scores.mean(axis=0)) / np.hypot(scores.std(axis=0), _LEAST_SPREAD))


def weights(length: float, trust: float = 1.0) -> np.ndarray:
    """The weight of each of `FUSED`. As `length` rises from 0 to 1, BM25 counts for more.

    As `trust` in the model falls to 0, the order becomes that of document BM25.
    """
    blend = (1 - length) * _SHORT_WEIGHTS + length * _LONG_WEIGHTS
    return np.asarray(trust * blend + (1 - trust) * _BM25_ALONE)


def trusted(ranker: RankerWeights, trust: float) -> RankerWeights:
    """Move a ranker's weights towards document BM25 alone, as `weights` does for fusion."""
    if trust == 1 or ranker.is_plain:
        return ranker
    scaled = {name: (trust * a, trust * b) for name, (a, b) in ranker.features.items()}
    short, long = scaled.get("document_bm25", (0.0, 0.0))
    return RankerWeights(scaled | {"document_bm25": (short + 1 - trust, long + 1 - trust)})


def as_ranker() -> RankerWeights:
    """The ranker that leaves the fused order of long documents as it is."""
    return RankerWeights.of(FUSED, np.stack([_SHORT_WEIGHTS, _LONG_WEIGHTS], axis=1))
