"""What one shard tells the KNRM ranker of its chosen documents.

B documents, Q query tokens.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.ranking import knrm
from xlnet_retrieval.search.matches import Match, Matcher
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.storage.snapshot import Entry

FEWEST_RANKED_PASSAGES, MOST_RANKED_PASSAGES = 4, 12  # for short and for long queries
_BM25_BONUS = 0.25  # what a document's best passage by BM25 gains on its cosine


class DocumentEvidence(NamedTuple):
    """The features that depend on no other candidate."""

    passages: np.ndarray  # (B, `knrm.PASSAGE_FEATURES`)
    matches: np.ndarray  # (B, `knrm.MATCH_FEATURES`)


def gather_evidence(matcher: Matcher, entries: Sequence[Entry]) -> DocumentEvidence:
    query, matches = matcher.query, matcher.matches(entries)
    idfs = [matcher.inverted.passages.idf(word.term) for word in query.words]
    count = FEWEST_RANKED_PASSAGES
    count += round((MOST_RANKED_PASSAGES - FEWEST_RANKED_PASSAGES) * query.length)
    passages, read = [], []
    for match, cosines in zip(matches, matcher.cosines(entries), strict=True):
        bm25 = np.sort(match.bm25)[-3:] / (sum(idfs) or 1.0)
        passages.append((bm25[-1], bm25.sum() / 3, cosines.max()))
        read.append(_best_passages(match._replace(cosines=cosines), count))
    weights = _token_weights(query, idfs)
    features = knrm.match_features(query.encoded.tokens, weights, matcher.codes(read))
    return DocumentEvidence(np.array(passages), features)


def _best_passages(match: Match, count: int) -> list[int]:
    """The numbers of the passages whose tokens the ranker reads, by cosine and BM25."""
    scores = match.cosines + _BM25_BONUS * match.bm25 / (match.bm25.max() or 1.0)
    places = (-scores).argsort(kind="stable")[:count]
    return list((match.entry.first_passage + places).tolist())


def _token_weights(query: Query, idfs: Sequence[float]) -> np.ndarray:
    """(Q,) weights that sum to 1: each word's IDF, shared among its tokens."""
    weights = np.zeros(len(query.encoded.offsets))
    for (first, last), idf in zip(query.word_tokens, idfs, strict=True):
        weights[first:last] += idf / max(last - first, 1)
    if not weights.any():
        weights += 1
    return np.asarray(weights / weights.sum())
