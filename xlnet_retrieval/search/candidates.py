"""Finding candidates by BM25 and by vectors, and fusing their signals.

P passages of a document, D model width, F ranker features.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.ranking import fusion
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.storage.lexical.names import file_name
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.storage.vectors.int8 import unit_vectors
from xlnet_retrieval.storage.view import View

# Documents taken from each list, unless k is larger. Fixed, so that k does not move the top hits.
LIST_DEPTH = 100
_NOTHING = np.empty(0)

Among = list[int] | None  # the numbers of the documents that may be found, or None for all


class Candidate(NamedTuple):
    """A document with its score so far. An array is empty where no stage has needed it."""

    entry: Entry
    score: float
    cosines: np.ndarray = _NOTHING  # (P,) with the query
    vector: np.ndarray = _NOTHING  # (D,) of the whole document
    signals: np.ndarray = _NOTHING  # `fusion.Signals`: raw, and after `fuse` standardised
    passage_bm25: np.ndarray = _NOTHING  # (P,)
    features: np.ndarray = _NOTHING  # (F,) what the ranker scored
    lift: float = 0.0  # the part of the score that it has for being an exact match


def by_score(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Sort, best first. Ties go to the greater id, as in trec_eval."""
    return sorted(candidates, key=lambda c: (c.score, c.entry.id), reverse=True)


def list_depth(view: View, k: int | None) -> int:
    return max(len(view.snapshot) if k is None else int(k), LIST_DEPTH)


def find_candidates(
    view: View, query: Query, options: SearchOptions, among: Among
) -> list[Candidate]:
    """The documents that the mode's lists bring, best first."""
    depth, k, least = list_depth(view, options.k), options.k, options.min_similarity
    if options.mode == "dense":
        return by_score(by_vector(view, query, _nearest(view, query, depth, among)))
    if options.mode != "bm25":
        return _by_every_signal(view, query, depth, among)
    if k is None:
        return every_document(view, query, among)
    if least is not None:
        return _by_words_and_near(view, query, depth, among, k, least)
    return _by_words(view, query, depth, among)


def fuse(candidates: Sequence[Candidate], query: Query) -> list[Candidate]:
    """Standardise each signal over the candidates, and score by their weighted sum."""
    if not candidates:
        return []
    signals = fusion.standardise(fusion.Signals(*np.stack([c.signals for c in candidates]).T))
    scores = fusion.fuse(signals, query.length, query.trust).tolist()
    return by_score(
        candidate._replace(score=score, signals=row)
        for candidate, score, row in zip(candidates, scores, signals, strict=True)
    )


def near(
    view: View, query: Query, candidates: Sequence[Candidate], least: float | None
) -> list[Candidate]:
    """Keep the candidates whose best passage has a cosine of at least `least`."""
    if least is None:
        return list(candidates)
    assert view.vectors is not None
    unseen = [candidate.entry for candidate in candidates if not len(candidate.cosines)]
    found = iter(view.vectors.similarities(query.encoded.vector, unseen))
    return [c for c in candidates if (c.cosines if len(c.cosines) else next(found)).max() >= least]


def every_document(view: View, query: Query, among: Among) -> list[Candidate]:
    """The matching documents by BM25, and then the rest of `among` by id."""
    ranked = _by_words(view, query, list_depth(view, None), among)
    rest = view.snapshot.entries(set(among or ()) - {c.entry.number for c in ranked})
    return ranked + [Candidate(entry, 0.0) for entry in sorted(rest, key=lambda entry: entry.id)]


def similar_to(view: View, entry: Entry, width: int, count: int, among: Among) -> list[Candidate]:
    """The documents with a passage near this one's vector, scored by their own vectors."""
    assert view.vectors is not None
    snapshot = view.snapshot
    (vector,) = unit_vectors(snapshot.document_vectors([entry.number]), width)
    nearest = view.vectors.nearest_documents(vector, count, among)
    if not (entries := snapshot.entries(set(nearest) - {entry.number})):
        return []
    wholes = unit_vectors(snapshot.document_vectors(e.number for e in entries), width)
    scores = np.einsum("bd,d->b", wholes, vector).tolist()
    return by_score(map(Candidate, entries, scores, view.vectors.similarities(vector, entries)))


def named_files(view: View, query: Query, count: int, among: Among) -> dict[int, bool]:
    """The files whose names have all the query's words, each with whether that is all it has."""
    named = {}
    for entry in view.snapshot.entries(view.inverted.documents.named(query.terms, count, among)):
        name = file_name(entry)
        whole = name.is_spelled_by(query.text, query.language)
        if whole or name.terms(query.language) & {term.text for term in query.terms}:
            named[entry.number] = whole
    return named


def _by_words(view: View, query: Query, count: int, among: Among) -> list[Candidate]:
    level = view.inverted.documents
    scores = level.best_by_document(query.terms, count, among)
    if named := named_files(view, query, count, among).keys() - scores.keys():
        scores |= dict.fromkeys(named, 0.0) | level.best_by_document(query.terms, len(named), named)
    return by_score(Candidate(e, scores[e.number]) for e in view.snapshot.entries(scores))


def _by_words_and_near(
    view: View, query: Query, count: int, among: Among, wanted: int, least: float
) -> list[Candidate]:
    """Deepen the BM25 list and the vectors' list until `wanted` documents are near enough."""
    while True:
        ranked = _by_words(view, query, count, among)
        if len(kept := near(view, query, ranked, least)) >= wanted or len(ranked) < count:
            return kept
        nearest = by_vector(view, query, _nearest(view, query, count, among))
        if len(close := near(view, query, nearest, least)) < count:
            return _by_words(view, query, count, [candidate.entry.number for candidate in close])
        count *= 8


def _nearest(view: View, query: Query, count: int, among: Among) -> list[int]:
    assert view.vectors is not None
    return view.vectors.nearest_documents(query.encoded.vector, count, among)


def by_vector(view: View, query: Query, numbers: Collection[int]) -> list[Candidate]:
    """These documents with their dense scores, in ascending order of number."""
    assert view.vectors is not None
    vector = query.encoded.vector
    if not (entries := view.snapshot.entries(numbers)):
        return []
    cosines = view.vectors.similarities(vector, entries)
    wholes = unit_vectors(view.snapshot.document_vectors(numbers), len(vector))
    scores = fusion.dense_score(cosines, np.einsum("bd,d->b", wholes, vector)).tolist()
    return list(map(Candidate, entries, scores, cosines, wholes))


def _by_every_signal(view: View, query: Query, count: int, among: Among) -> list[Candidate]:
    """The three lists and the files that the query names, each document with its raw signals."""
    levels = (view.inverted.documents, view.inverted.windows)
    lists = [level.best_by_document(query.terms, count, among) for level in levels]
    numbers = set(_nearest(view, query, count, among)).union(*lists)
    numbers |= named_files(view, query, count, among).keys()
    for level, scores in zip(levels, lists, strict=True):
        if len(scores) == count:  # a shorter list holds every match already
            unscored = numbers - scores.keys()
            scores |= level.best_by_document(query.terms, len(unscored), unscored)
    return [
        c._replace(signals=np.array([*(bm25.get(c.entry.number, 0.0) for bm25 in lists), c.score]))
        for c in by_vector(view, query, numbers)
    ]
