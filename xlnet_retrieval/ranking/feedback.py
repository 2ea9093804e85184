"""Pseudo-relevance feedback: how like a query's best candidates each candidate is.

It helps where many documents are relevant, as for a topic. B candidates, D model width.
"""

import numpy as np

_SHARPNESS = 2.0  # of the softmax over fused scores that says which candidates are the best
_LEAST_SPREAD = 0.02
_ENOUGH_CANDIDATES = 100  # among fewer, the best ones say little about a topic


def rocchio(vectors: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(B,) standardised cosines with the best candidates' centroid, from (B, D) unit vectors.

    All the candidates are near the query, so what they share is taken out first.
    """
    centred = vectors - vectors.mean(axis=0, dtype=np.float64)
    lengths = np.sqrt(np.vecdot(centred, centred)).clip(1e-6)
    shares = np.exp(_SHARPNESS * (scores - scores.max()))
    centroid = np.einsum("b,bd->d", shares / shares.sum() / lengths, centred)
    likeness = np.vecdot(centred, centroid) / lengths
    standardised = (likeness - likeness.mean()) / np.hypot(likeness.std(), _LEAST_SPREAD)
    return np.asarray(standardised * min(len(scores) / _ENOUGH_CANDIDATES, 1))


def neighbours(vectors: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(B,) mean cosines with the best of the other candidates, from (B, D) unit vectors."""
    trust = np.exp(_SHARPNESS * (scores - scores.max())) * (1 - np.eye(len(scores)))
    return np.asarray((trust * (vectors @ vectors.T)).sum(axis=1) / trust.sum(axis=1).clip(1e-30))
