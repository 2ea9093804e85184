"""Rescoring the best candidates with the KNRM ranker. B candidates, Q query tokens, F features."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xlnet_retrieval.ranking import fusion, knrm
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.search.candidates import Candidate, by_score
from xlnet_retrieval.search.passages.bm25 import with_passage_bm25
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.storage.view import View

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Engine

FEWEST_RANKED_PASSAGES, MOST_RANKED_PASSAGES = 4, 12  # for short and for long queries
_BM25_BONUS = 0.25  # what a document's best passage by BM25 gains on its cosine


class Ranker(NamedTuple):
    """A ranker's weights, with the engine that encoded the query."""

    weights: RankerWeights
    engine: "Engine"


def rerank(
    view: View, query: Query, fused: list[Candidate], ranker: Ranker, depth: int
) -> list[Candidate]:
    """Rescore the first `depth` fused candidates. The rest keep their order below them."""
    if not (top := with_passage_bm25(view, query, fused[:depth])):
        return fused
    if ranker.weights.is_plain:
        table = _plain_features(view, query, top, ranker.engine)
    else:
        table = features(view, query, top)
    scores = knrm.score(fusion.trusted(ranker.weights, query.trust), table, query.length)
    drop = float(scores.min()) - top[-1].score - 1e-3
    rescored = (
        candidate._replace(score=float(score), features=row)
        for candidate, score, row in zip(top, scores, table, strict=True)
    )
    return by_score(rescored) + [c._replace(score=c.score + drop) for c in fused[depth:]]


def features(view: View, query: Query, fused: Sequence[Candidate]) -> np.ndarray:
    """The ranker's (B, F) inputs."""
    candidates = with_passage_bm25(view, query, fused)
    idfs = [view.inverted.passages.idf(word.term) for word in query.words]
    scores = fusion.fuse(np.stack([candidate.signals for candidate in candidates]), query.length)
    neighbours = knrm.neighbours(np.stack([candidate.vector for candidate in candidates]), scores)
    more = round((MOST_RANKED_PASSAGES - FEWEST_RANKED_PASSAGES) * query.length)
    evidence = []
    for candidate, likeness in zip(candidates, neighbours, strict=True):
        bm25 = np.sort(candidate.passage_bm25)[-3:] / (sum(idfs) or 1.0)
        evidence.append(
            knrm.Evidence(
                signals=candidate.signals,
                passage_bm25=float(bm25[-1]),
                three_passages_bm25=float(bm25.sum()) / 3,
                passage_cosine=float(candidate.cosines.max()),
                neighbours=float(likeness),
                codes=view.snapshot.codes(_best_passages(candidate, FEWEST_RANKED_PASSAGES + more)),
            )
        )
    return knrm.features(query.encoded.tokens, _token_weights(query, idfs), evidence)


def _best_passages(candidate: Candidate, count: int) -> list[int]:
    """The numbers of the passages whose tokens the ranker reads, by cosine and BM25."""
    bm25 = candidate.passage_bm25
    scores = candidate.cosines + _BM25_BONUS * bm25 / (bm25.max() or 1.0)
    places = (-scores).argsort(kind="stable")[:count]
    return list((candidate.entry.first_passage + places).tolist())


def _token_weights(query: Query, idfs: Sequence[float]) -> np.ndarray:
    """(Q,) weights that sum to 1: each word's IDF, shared among its tokens."""
    weights = np.zeros(len(query.encoded.offsets))
    for (first, last), idf in zip(query.word_tokens, idfs, strict=True):
        weights[first:last] += idf / max(last - first, 1)
    if not weights.any():
        weights += 1
    return np.asarray(weights / weights.sum())


def _plain_features(
    view: View, query: Query, candidates: Sequence[Candidate], engine: "Engine"
) -> np.ndarray:
    from xlnet_retrieval.search.plain_features import plain_features, query_vectors

    vectors = [query_vectors(engine, query.text)]
    documents = (view.snapshot.document(candidate.entry) for candidate in candidates)
    return np.concatenate([plain_features(engine, document, vectors) for document in documents])
