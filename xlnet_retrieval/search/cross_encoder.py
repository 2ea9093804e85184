"""Reordering the best hits with a cross-encoder of sentence-transformers."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from xlnet_retrieval.errors import ModelError, require_extra
from xlnet_retrieval.records import Hit

DEPTH = 10  # hits that it reads
_WEIGHT = 0.5  # of its scores beside the search's, both standardised

_using = threading.Lock()  # its tokenizer cannot be shared between threads


def reranked(name: str, query: str, hits: Sequence[Hit], device: str) -> list[Hit]:
    """Add the cross-encoder's scores to those of the first hits, and of the passages in each.

    A document counts as its best passage. The hits below keep their order.
    """
    first, rest = hits[:DEPTH], hits[DEPTH:]
    texts = [[p.prompt_text for p in hit.passages] or [hit.title] for hit in first]
    if not texts:
        return []
    with _using:
        import torch

        pairs = [(query, text) for some in texts for text in some]
        logits = load(name).predict(pairs, activation_fn=torch.nn.Identity(), device=device)
    each = [logits[a:b] for a, b in pairwise([0, *accumulate(map(len, texts))])]
    scores = _fused([hit.score for hit in first], [some.max() for some in each])
    scores += min(hit.score for hit in first) - scores.min()
    moved = (_reordered(*each_hit) for each_hit in zip(first, scores.tolist(), each, strict=True))
    return [*sorted(moved, key=lambda hit: -hit.score), *rest]


def load(name: str) -> Any:
    """Load a cross-encoder by its hub name or folder. The last two are kept."""
    require_extra("sentence-transformers", "A reranker", "sentence_transformers")
    try:
        model = _loaded(name)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise ModelError(f"cannot load the reranker {name!r}: {cause}", param="reranker") from None
    # An embedding model would load too, with a head of random weights.
    kinds = model.model.config.architectures or ()
    if model.num_labels != 1 or any(kind.endswith("Model") for kind in kinds):
        raise ModelError(
            f"the reranker {name!r} is not a model that gives one score for a pair; use a "
            "cross-encoder, such as cross-encoder/ms-marco-MiniLM-L6-v2",
            param="reranker",
        )
    return model


@lru_cache(maxsize=2)
def _loaded(name: str) -> Any:
    from sentence_transformers import CrossEncoder

    return CrossEncoder(name, device="cpu")


def _fused(ours: Sequence[float], theirs: Any) -> np.ndarray:
    """Add scores of any scale to ours, on our scale."""
    standardised = (theirs - np.mean(theirs)) / (np.std(theirs) or 1.0)
    return np.asarray(ours + _WEIGHT * (np.std(ours) or 1.0) * standardised)


def _reordered(hit: Hit, score: float, logits: np.ndarray) -> Hit:
    if len(hit.passages) < 2:
        return replace(hit, score=score)
    scores = _fused([passage.score for passage in hit.passages], logits)
    order = np.argsort(-scores, kind="stable")
    return replace(hit, score=score, passages=[hit.passages[at] for at in order])
