"""K-NRM as in the XLNet paper's ClueWeb09-B experiment: 11 kernels and nothing else.

Q query tokens, T text tokens, D model width, K kernels.
"""

import numpy as np

from xlnet_retrieval.ranking.kernels import MEANS, soft_counts
from xlnet_retrieval.records import PLAIN_PREFIX

FEATURES = tuple(f"{PLAIN_PREFIX}{mean:+.1f}" for mean in MEANS)
_EXACT_WIDTH = 1e-3
_QUERY_TOKENS_AT_ONCE = 256


def counts(query: np.ndarray, text: np.ndarray) -> np.ndarray:
    """(Q, K), from (Q, D) and (T, D) unit vectors. The counts of a text's parts add up."""
    parts = np.split(query, range(_QUERY_TOKENS_AT_ONCE, len(query), _QUERY_TOKENS_AT_ONCE))
    return np.concatenate([soft_counts(part @ text.T, _EXACT_WIDTH) for part in parts])


def features(totals: np.ndarray) -> np.ndarray:
    """(Q, K) counts over a whole document -> (K,)."""
    return np.asarray(0.01 * np.log(totals.clip(1e-10)).sum(axis=0))
