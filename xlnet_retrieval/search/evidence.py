"""What one shard tells the KNRM ranker of its chosen documents.

B documents, Q query tokens.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.ranking import fusion, knrm
from xlnet_retrieval.search.matches import Matcher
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
    cosines, bm25 = matcher.cosines(entries), [match.bm25 for match in matches]
    three = np.nan_to_num(fusion.best_three(bm25)).astype(float)  # (3, B)
    shares = three / (sum(idfs) or 1.0)
    passages = np.column_stack([shares[0], shares.sum(axis=0) / 3, [c.max() for c in cosines]])
    # The ranker reads the tokens of the passages that are best by cosine and BM25.
    read = []
    for entry, near, own, peak in zip(entries, cosines, bm25, three[0].tolist(), strict=True):
        places: Iterable[int] = range(entry.passages)
        if entry.passages > count:
            scores = near + _BM25_BONUS * own / (peak or 1.0)
            places = (-scores).argsort(kind="stable")[:count].tolist()
        read.append([entry.first_passage + place for place in places])
    weights = _token_weights(query, idfs)
    features = knrm.match_features(query.encoded.tokens, weights, matcher.codes(read))
    return DocumentEvidence(passages, features)


def _token_weights(query: Query, idfs: Sequence[float]) -> np.ndarray:
    """(Q,) weights that sum to 1: each word's IDF, shared among its tokens."""
    weights = np.zeros(len(query.encoded.offsets))
    for (first, last), idf in zip(query.word_tokens, idfs, strict=True):
        weights[first:last] += idf / max(last - first, 1)
    if not weights.any():
        weights += 1
    return np.asarray(weights / weights.sum())
