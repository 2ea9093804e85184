"""Finding one shard's candidates, with their raw signals: by BM25, by vectors and by file name."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from xlnet_retrieval.ranking import fusion
from xlnet_retrieval.search import candidates
from xlnet_retrieval.search.candidates import PARTLY_NAMED, WHOLLY_NAMED, Candidates
from xlnet_retrieval.search.matches import Matcher
from xlnet_retrieval.storage.lexical.bm25 import any_of
from xlnet_retrieval.storage.lexical.names import file_name
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.storage.vectors.int8 import unit_vectors

Among = list[int] | None  # the numbers of the documents that may be found, or None for all

_FEWEST_WINDOWS, _MOST_WINDOWS = 4, 24  # that are asked for at once, for each document wanted


def find_candidates(matcher: Matcher, among: Among) -> Candidates:
    """The documents that the mode's lists bring, in no order."""
    request, options = matcher.request, matcher.request.options
    k, least = options.k, options.min_similarity
    depth = max(len(matcher.snapshot) if k is None else int(k), candidates.LIST_DEPTH)
    if request.example is not None:
        found = _by_vector(matcher, 2 * depth, among)
        return replace(found, scores=found.whole_cosines)
    if request.lists or (options.mode == "bm25" and k is None):
        return _every_document(matcher, among)
    if options.mode == "bm25":
        if k is None or least is None:
            return _by_words(matcher, depth, among)
        return _by_words_and_near(matcher, depth, among, k, least)
    if options.mode == "dense" and not request.has_pending:
        return _by_vector(matcher, depth, among)
    return _by_every_signal(matcher, depth, among)


def _every_document(matcher: Matcher, among: Among) -> Candidates:
    """The matching documents, and the rest of `among`."""
    if matcher.request.lists and among is None:
        among = matcher.snapshot.matching(None)
    found = _by_words(matcher, max(len(matcher.snapshot), 1), among)
    rest = matcher.entries(set(among or ()) - {entry.number for entry in found.entries})
    return Candidates.joined([found, _with_least_cosines(matcher, Candidates.of(rest))])


def _by_words(matcher: Matcher, count: int, among: Among) -> Candidates:
    level, terms = matcher.inverted.documents, matcher.query.terms
    scores = dict(islice(level.best_by_document(terms, count, among).items(), count))
    listed, named = set(scores), _named_files(matcher, count, among, scores)
    if unscored := named.keys() - listed:
        scores |= level.best_by_document(terms, len(unscored), unscored)
    entries = matcher.entries(listed | named.keys())
    found = Candidates.of(
        entries,
        scores=_column(entries, scores),
        listed=_marks(entries, [listed, (), ()]),
        named=_column(entries, named),
    )
    return _with_least_cosines(matcher, found)


def _with_least_cosines(matcher: Matcher, found: Candidates) -> Candidates:
    """Add the cosines to a search by words, if `min_similarity` will test them."""
    asked = matcher.request.options.min_similarity is not None
    return _with_vectors(matcher, found) if asked else found


def _by_words_and_near(
    matcher: Matcher, count: int, among: Among, wanted: int, least: float
) -> Candidates:
    """Deepen the BM25 list and the vectors' list until `wanted` documents are near enough."""
    while True:
        found = _by_words(matcher, count, among)
        if len(kept := found.near(least)) >= wanted or len(found) < count:
            return kept
        if len(close := _by_vector(matcher, count, among).near(least)) < count:
            return _by_words(matcher, count, [entry.number for entry in close.entries])
        count *= 8


def _by_vector(matcher: Matcher, count: int, among: Among) -> Candidates:
    entries = matcher.entries(matcher.nearest(count, among))
    return _with_vectors(matcher, Candidates.of(entries))


def _by_every_signal(matcher: Matcher, count: int, among: Among) -> Candidates:
    """The three lists and the files that the query names, each document with its raw signals."""
    query, snapshot = matcher.query, matcher.snapshot
    levels = (matcher.inverted.documents, matcher.inverted.windows)
    windows = len(levels[1]) // max(len(levels[0]), 1)
    sizes = (1, min(max(windows, _FEWEST_WINDOWS), _MOST_WINDOWS))
    bm25 = [
        level.best_by_document(query.terms, count, among, size)
        for level, size in zip(levels, sizes, strict=True)
    ]
    lists = [set(islice(listed, count)) for listed in (*bm25, matcher.nearest(count, among))]
    if matcher.request.has_pending and len(snapshot if among is None else among) <= count:
        # The vectors' list will bring all of so few, once they are encoded.
        lists[2].update(snapshot.matching(None) if among is None else among)
    numbers = set[int]().union(*lists)
    named = _named_files(matcher, count, among, numbers)
    numbers |= named.keys()
    for level, scores, size in zip(levels, bm25, sizes, strict=True):
        if len(scores) >= count:  # a shorter list holds every match already
            unscored = numbers - scores.keys()
            scores |= level.best_by_document(query.terms, len(unscored), unscored, size)
    entries = matcher.entries(numbers)
    codes = levels[0].best_by_document(any_of(query.codes), len(numbers), numbers)
    found = Candidates.of(
        entries,
        signals=np.column_stack([_column(entries, scores) for scores in (*bm25, {})]),
        listed=_marks(entries, lists),
        named=_column(entries, named),
        code_scores=_column(entries, codes, np.nan),
    )
    return _with_vectors(matcher, found)


def _with_vectors(matcher: Matcher, found: Candidates) -> Candidates:
    """Add the cosines and the dense signal, which are NaN for a pending document."""
    rows = [row for row, entry in enumerate(found.entries) if matcher.is_encoded(entry)]
    best, whole, dense = np.full((3, len(found)), np.nan, np.float32)
    stored, query = np.full(len(found), None), matcher.request.vector
    if entries := found.entries[rows].tolist():
        three = fusion.best_three(matcher.cosines(entries))
        best[rows] = three[0]
        stored[rows] = np.fromiter(matcher.document_vectors(entries), object)
        whole[rows] = np.vecdot(unit_vectors(stored[rows].tolist(), len(query)), query)
        dense[rows] = fusion.dense_score(three, whole[rows])
    signals = np.column_stack([found.signals[:, :2], dense])
    found = replace(found, signals=signals, vectors=stored)
    return replace(found, cosines=best, whole_cosines=whole.astype(float))


def _named_files(
    matcher: Matcher, count: int, among: Among, found: Collection[int]
) -> dict[int, int]:
    """The files whose names have all the query's words: `count` of them, and any in `found`."""
    level, query, named = matcher.inverted.documents, matcher.query, {}
    if len(numbers := level.named(query.terms, count, among)) == count:
        numbers |= level.named(query.terms, len(found), found)
    for entry in matcher.entries(numbers):
        name = file_name(entry)
        if name.is_spelled_by(query.text, query.language):
            named[entry.number] = WHOLLY_NAMED
        elif name.terms(query.language) & {term.text for term in query.terms}:
            named[entry.number] = PARTLY_NAMED
    return named


def _column(entries: Sequence[Entry], values: Mapping[int, float], absent: float = 0) -> np.ndarray:
    if not values:
        return np.full(len(entries), absent, float)
    return np.array([values.get(entry.number, absent) for entry in entries], float)


def _marks(entries: Sequence[Entry], lists: Sequence[Collection[int]]) -> np.ndarray:
    """Whether each document is in each list, as (B, lists)."""
    return np.array([[entry.number in listed for entry in entries] for listed in lists], bool).T
