"""Rescoring the best candidates with the KNRM ranker. B candidates, F features."""

from dataclasses import replace

import numpy as np

from xlnet_retrieval.ranking import feedback, fusion, knrm, pending
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.search.candidates import Candidates
from xlnet_retrieval.search.query import Request
from xlnet_retrieval.search.searcher import Searcher


def rerank(
    searcher: Searcher, request: Request, fused: Candidates, ranker: RankerWeights
) -> Candidates:
    """Rescore the first `rerank_depth` fused candidates. The rest keep their order below them."""
    query, depth = request.query, request.options.rerank_depth
    if not len(rows := np.flatnonzero(fused.encoded[:depth])):
        return fused
    if ranker.is_plain:
        table = _plain_features(searcher, request, fused[rows])
    else:
        table = features(searcher, request, fused[rows])
    scored = np.full((len(fused), table.shape[1]), np.nan)
    scored[rows] = table
    top = knrm.score(fusion.trusted(ranker, query.trust), scored[:depth], query.length)
    top = pending.with_estimates(fused.scores[:depth], top)
    rest = fused.scores[depth:] + (top.min() - fused.scores[len(top) - 1] - 1e-3)
    return replace(fused, scores=np.concatenate([top, rest]), features=scored).by_score()


def features(searcher: Searcher, request: Request, fused: Candidates) -> np.ndarray:
    """The ranker's (B, F) inputs, for encoded candidates."""
    evidence = searcher.evidence(request, fused)
    # Without feedback, as rankers that were trained before that signal expect.
    scores = np.vecdot(fused.signals[:, :-1], fusion.weights(request.query.length)[:-1])
    neighbours = feedback.neighbours(fused.unit_vectors(), scores)
    return np.column_stack([fused.signals, evidence.passages, neighbours, evidence.matches])


def _plain_features(searcher: Searcher, request: Request, fused: Candidates) -> np.ndarray:
    from xlnet_retrieval.search.plain_features import plain_features, query_vectors

    engine = searcher.engine
    assert engine
    vectors = [query_vectors(engine, request.query.text)]
    rows = zip(fused.shards, fused.entries, strict=True)
    documents = (searcher.shards[at].document(entry) for at, entry in rows)
    return np.concatenate([plain_features(engine, document, vectors) for document in documents])
