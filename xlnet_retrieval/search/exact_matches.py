"""Putting exact matches first: a file for its name, and a document for a code that it holds.

The model sees little difference between 2.8.3 and 2.3.8, and never sees a file's name.
"""

from collections.abc import Sequence

from xlnet_retrieval.search.candidates import Candidate, by_score, named_files
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.storage.lexical.bm25 import any_of
from xlnet_retrieval.storage.lexical.names import file_name
from xlnet_retrieval.storage.view import View

_MARGIN = 1.0  # by which exact matches lead. Scores spread over a few units in every mode.


def exact_first(view: View, query: Query, ranked: Sequence[Candidate]) -> list[Candidate]:
    """Lift the holders of the query's codes, then above them the files that the query names."""
    numbers = [candidate.entry.number for candidate in ranked]
    named = named_files(view, query, len(numbers), numbers)
    wholly_named = {number for number, whole in named.items() if whole}
    # Without the model, the order is BM25's already.
    bm25 = {c.entry.number: c.signals[:2].sum() for c in ranked if len(c.signals) and query.trust}
    leaders = _code_holders(view, query, ranked, bm25) | _mostly_named(query, ranked, bm25)
    lifted = list(ranked)
    for chosen in (leaders, set(named), wholly_named):
        lifted = _lifted(lifted, chosen)
    return lifted


def _mostly_named(query: Query, ranked: Sequence[Candidate], bm25: dict[int, float]) -> set[int]:
    """BM25's best document, if its file's name has at least half of the query's words."""
    if not (bm25 and query.terms):
        return set()
    best = max(ranked, key=lambda candidate: bm25[candidate.entry.number]).entry
    own = file_name(best).terms(query.language)
    shared = sum(term.text in own for term in query.terms)
    return {best.number} if 2 * shared >= len(query.terms) else set()


def _code_holders(
    view: View, query: Query, ranked: Sequence[Candidate], bm25: dict[int, float]
) -> set[int]:
    """The documents with one of the query's codes that BM25 puts above all those with none.

    So a code that is a small part of a long query does not overrule the rest of it.
    """
    if not (bm25 and query.codes):
        return set()
    found = view.inverted.documents.best_by_document(any_of(query.codes), len(bm25), bm25)
    # 3.11.7 scores 0 here for 3.11, and stands in for it where no document has that itself.
    holders = {number for number, score in found.items() if score} or set(found)
    rival = max((score for number, score in bm25.items() if number not in holders), default=None)
    leaders = [c.score for c in ranked if rival is not None and bm25[c.entry.number] > rival]
    if not leaders:
        return set()
    # Holders keep their order among themselves.
    lowest = min(leaders)
    return {c.entry.number for c in ranked if c.entry.number in holders and c.score >= lowest}


def _lifted(ranked: list[Candidate], chosen: set[int]) -> list[Candidate]:
    """Add the same to each chosen score: just enough for all of them to lead."""
    inside = [c.score for c in ranked if c.entry.number in chosen]
    outside = [c.score for c in ranked if c.entry.number not in chosen]
    if not inside or not outside or (lift := max(outside) + _MARGIN - min(inside)) <= 0:
        return ranked
    first = [c for c in ranked if c.entry.number in chosen]
    rest = [c for c in ranked if c.entry.number not in chosen]
    return by_score(c._replace(score=c.score + lift, lift=c.lift + lift) for c in first) + rest
