"""BM25 scores for the passages of found documents. P passages of a document."""

from collections.abc import Sequence

import numpy as np

from xlnet_retrieval.search.candidates import Candidate
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.storage.view import View

MATCHING_PASSAGES = 32  # of a document that get a BM25 score; the others count as 0
_SHORT_DOCUMENT, _DOCUMENTS_AT_ONCE = 1000, 32  # the first in passages


def with_passage_bm25(
    view: View, query: Query, candidates: Sequence[Candidate], count: int = 0
) -> list[Candidate]:
    """Give each candidate the BM25 of its best passages, at least `count` of them."""
    level, wanted = view.inverted.passages, max(count, MATCHING_PASSAGES)
    lacking = [c.entry for c in candidates if not len(c.passage_bm25) or wanted > MATCHING_PASSAGES]
    found = {entry.number: np.zeros(entry.passages) for entry in lacking}
    for entry in lacking:
        if entry.passages > _SHORT_DOCUMENT:
            for passage, score in level.best_passages(query.terms, entry.number, wanted).items():
                found[entry.number][passage - entry.first_passage] = score
    # One query for many short documents is quicker than one for each.
    short = [entry for entry in lacking if entry.passages <= _SHORT_DOCUMENT]
    for start in range(0, len(short), _DOCUMENTS_AT_ONCE):
        some = short[start : start + _DOCUMENTS_AT_ONCE]
        passages, scores = level.passages_of(
            query.terms, (entry.number for entry in some), sum(entry.passages for entry in some)
        )
        for entry in some:
            places = passages - entry.first_passage
            best = np.flatnonzero((places >= 0) & (places < entry.passages))[:wanted]
            found[entry.number][places[best]] = scores[best]
    return [c._replace(passage_bm25=found.get(c.entry.number, c.passage_bm25)) for c in candidates]
