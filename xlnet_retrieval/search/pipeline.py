"""From a request to its hits: for a query in each mode, and for a document to find the like of."""

from collections.abc import Callable

import numpy as np

from xlnet_retrieval.records import Hit
from xlnet_retrieval.search.candidates import LIST_DEPTH, Candidate, Search, by_score, highest
from xlnet_retrieval.search.hits import make_hit
from xlnet_retrieval.search.request import Request
from xlnet_retrieval.storage.snapshot import Entry, Snapshot
from xlnet_retrieval.storage.vectors.int8 import unit_vectors
from xlnet_retrieval.storage.view import View

Rerank = Callable[[Search, list[Candidate]], list[Candidate]]


def answer(search: Search, query: str, request: Request, rerank: Rerank | None) -> list[Hit]:
    k, least, passages = request.k, request.min_similarity, request.passages
    depth = _depth(search.snapshot, k)
    if request.mode == "bm25" and k is not None and least is not None:
        ranked = search.bm25_near(depth, k, least)
    else:
        if request.mode == "bm25":
            ranked = search.bm25(depth)
            ranked += search.unmatched(ranked) if k is None else []
        else:
            ranked = search.dense(depth) if request.mode == "dense" else search.hybrid(depth)
        ranked = rerank(search, ranked) if rerank else ranked
        ranked = ranked if least is None else search.near(ranked, least)
    if passages and request.mode != "dense":
        search.score_wording(ranked[:k])
    hits = []
    for found in ranked[:k]:
        best = search.best_passages(found, passages, request.mode != "dense") if passages else {}
        shown = (best, request.context, query, passages)
        hits.append(make_hit(search.snapshot, found.entry, found.score, *shown))
    return hits


def alike(view: View, entry: Entry, width: int, request: Request) -> list[Hit]:
    """Candidates have a passage near the document's vector. They rank by their own vectors."""
    assert view.vectors is not None
    snapshot, least = view.snapshot, request.min_similarity
    (vector,) = unit_vectors(snapshot.document_vectors([entry.number]), width)
    depth = 2 * _depth(snapshot, request.k)
    nearest = view.vectors.nearest_documents(vector, depth, request.selection.among(view))
    if not (entries := snapshot.entries(set(nearest) - {entry.number})):
        return []
    wholes = unit_vectors(snapshot.document_vectors(e.number for e in entries), width)
    scores = np.einsum("bd,d->b", wholes, vector).tolist()
    candidates = [
        Candidate(other, score, cosines)
        for other, score, cosines in zip(
            entries, scores, view.vectors.similarities(vector, entries), strict=True
        )
        if least is None or cosines.max() >= least
    ]
    hits = []
    for found in by_score(candidates)[: request.k]:
        assert found.cosines is not None
        best = highest(found.entry, found.cosines, request.passages)
        shown = (best, request.context, "", request.passages)
        hits.append(make_hit(snapshot, found.entry, found.score, *shown))
    return hits


def _depth(snapshot: Snapshot, k: int | None) -> int:
    return max(len(snapshot) if k is None else int(k), LIST_DEPTH)
