"""Features for the plain ranker, which needs exact token vectors and so encodes documents again.

Q query tokens, D model width, K kernels.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.encoder.plan import plan_document
from xlnet_retrieval.ranking import plain
from xlnet_retrieval.records import Document


def query_vectors(engine: Engine, query: str) -> Tensor:
    """(Q, D), of unit length."""
    return functional.normalize(engine.token_states(engine.tokenizer.encode(query).ids), dim=1)


def plain_features(engine: Engine, document: Document, queries: Sequence[Tensor]) -> np.ndarray:
    """(queries, K). One walk serves all the queries, and no token's vector is kept."""
    plan = plan_document(engine.tokenizer, document, engine.bundle.walk.passage_length)
    tokens = torch.cat(list(queries)).to(engine.device)
    totals = tokens.new_zeros(len(tokens), len(plain.FEATURES))
    for chunk in engine.chunks([plan.ids]):
        totals += plain.counts(tokens, functional.normalize(chunk.states.to(engine.device), dim=1))
    by_query = totals.cpu().split(list(map(len, queries)))
    return torch.stack(list(map(plain.features, by_query))).double().numpy()
