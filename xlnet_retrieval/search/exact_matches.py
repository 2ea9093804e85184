"""Putting exact matches first: a file for its name, and a document for a code that it holds.

The model sees little difference between 2.8.3 and 2.3.8, and never sees a file's name.
"""

from dataclasses import replace

import numpy as np

from xlnet_retrieval.search.candidates import PARTLY_NAMED, WHOLLY_NAMED, Candidates
from xlnet_retrieval.search.query import Query, Request
from xlnet_retrieval.storage.lexical.names import file_name

_MARGIN = 1.0  # by which exact matches lead. Scores spread over a few units in every mode.


def exact_first(request: Request, ranked: Candidates) -> Candidates:
    """Lift the holders of the query's codes, then above them the files that the query names."""
    if request.is_semantic and len(ranked):  # otherwise the order is BM25's already
        bm25 = ranked.signals[:, :2].sum(axis=1)
        leaders = _code_holders(ranked, bm25) | _mostly_named(request.query, ranked, bm25)
        ranked = _lifted(ranked, leaders)
    for least in (PARTLY_NAMED, WHOLLY_NAMED):
        ranked = _lifted(ranked, ranked.named >= least)
    return ranked


def _mostly_named(query: Query, ranked: Candidates, bm25: np.ndarray) -> np.ndarray:
    """A mask of BM25's best document, if its file's name has at least half of the query's words."""
    mask = np.zeros(len(ranked), bool)
    own = file_name(ranked.entries[best := bm25.argmax()]).terms(query.language)
    mask[best] = 2 * sum(term.text in own for term in query.terms) >= len(query.terms) > 0
    return mask


def _code_holders(ranked: Candidates, bm25: np.ndarray) -> np.ndarray:
    """A mask of the documents with one of the query's codes that BM25 puts above all with none.

    So a code that is a small part of a long query does not overrule the rest of it.
    """
    # 3.11.7 scores 0 here for 3.11, and stands in for it where no document has that itself.
    exact = ranked.code_scores > 0
    holders = exact if exact.any() else ranked.code_scores == 0
    leaders = bm25 > (np.inf if holders.all() else bm25[~holders].max())
    # Holders keep their order among themselves.
    return np.asarray(holders & (ranked.scores >= ranked.scores[leaders].min(initial=np.inf)))


def _lifted(ranked: Candidates, chosen: np.ndarray) -> Candidates:
    """Add the same to each chosen score: just enough for all of them to lead."""
    if chosen.all() or not chosen.any():
        return ranked
    if (lift := ranked.scores[~chosen].max() + _MARGIN - ranked.scores[chosen].min()) <= 0:
        return ranked
    first = ranked[chosen]
    first = replace(first, scores=first.scores + lift, lifts=first.lifts + lift)
    return Candidates.joined([first.by_score(), ranked[~chosen]])
