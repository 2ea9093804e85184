"""Features for the plain ranker, which needs exact token vectors and so encodes documents again.

Q query tokens, D model width, K kernels.
"""

from collections.abc import Sequence

import numpy as np

from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.encoder.head import unit
from xlnet_retrieval.ranking import plain
from xlnet_retrieval.records import Document


def query_vectors(engine: Engine, query: str) -> np.ndarray:
    """(Q, D), of unit length."""
    return unit(engine.token_states(engine.tokenizer.encode(query).ids))


def plain_features(engine: Engine, document: Document, queries: Sequence[np.ndarray]) -> np.ndarray:
    """(queries, K). One walk serves all the queries, and no token's vector is kept."""
    tokens = np.concatenate(queries)
    totals = np.zeros((len(tokens), len(plain.FEATURES)))
    for chunk in engine.chunks(engine.plan(document).texts()):
        totals += plain.counts(tokens, unit(chunk.states))
    by_query = np.split(totals, np.cumsum(list(map(len, queries)))[:-1])
    return np.stack(list(map(plain.features, by_query)))
