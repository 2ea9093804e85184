"""A corpus's topics, by latent semantic analysis of its tokens. V vocabulary, K topics, n texts.

They take seconds to find, and tell a model which tokens matter and which belong together.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

RUN_TOKENS = 256  # tokens that lie this close together share a topic
MOST_RUNS = 20_000


def topic_table(texts: Sequence[np.ndarray], vocab_size: int, topics: int) -> np.ndarray:
    """Find each token's (V, K) vector, weighted by its IDF, from an even sample of `texts`."""
    runs = [run for ids in texts for run in np.array_split(ids, len(ids) // RUN_TOKENS + 1)]
    counts = _counts(runs[:: len(runs) // MOST_RUNS + 1], vocab_size)
    seen = np.unique(counts.indices)
    counts = counts[:, seen]
    idf = np.log((counts.shape[0] + 1) / np.bincount(counts.indices)).astype(np.float32)
    *_, axes = randomized_svd(normalize(counts.multiply(idf).tocsr()), topics, random_state=0)
    table = np.zeros((vocab_size, topics), np.float32)  # a small corpus has fewer than K
    table[seen, : len(axes)] = idf[:, None] * axes.T
    return table


def topic_vectors(table: np.ndarray, texts: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (n, K) unit vectors of texts given as token ids."""
    return np.asarray(normalize(_counts(texts, len(table)) @ table))


def _counts(texts: Sequence[np.ndarray], vocab_size: int) -> Any:
    """Count the tokens into a sparse (n, V) matrix. A repeat counts less than a first use."""
    ids = np.concatenate(texts)
    rows = np.repeat(np.arange(len(texts)), list(map(len, texts)))
    shape = (len(texts), vocab_size)
    return sparse.csr_array((np.ones(len(ids), np.float32), (rows, ids)), shape).log1p()
