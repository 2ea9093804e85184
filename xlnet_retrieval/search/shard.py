"""What one shard offers a search: a few coarse calls, whose arguments and results are plain data.

A search makes four rounds of calls: `statistics`, `candidates`, `evidence` and `hits`. All the
calls on one shard must see one view of its index.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.records import Document, Hit, RankerWeights
from xlnet_retrieval.search.candidates import Candidates
from xlnet_retrieval.search.evidence import Evidence, gather_evidence
from xlnet_retrieval.search.hits import Candidate, document_hits, passage_candidates
from xlnet_retrieval.search.lists import Among, find_candidates
from xlnet_retrieval.search.matches import Matcher, NearestLists
from xlnet_retrieval.search.passages.chooser import PassageChooser, Ranked
from xlnet_retrieval.search.passages.copies import Originals
from xlnet_retrieval.search.rankers import current_ranker, default_ranker
from xlnet_retrieval.search.request import Request
from xlnet_retrieval.search.selection import Selection, UnknownFields
from xlnet_retrieval.storage.lexical.bm25 import Statistics, Term
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.storage.view import View

_TEXTS_READ = 3  # to find how a term is spelled


class Facts(NamedTuple):
    """What a search must know of a shard before its first query."""

    language: str
    has_pending: bool
    ranker: RankerWeights | None
    default_ranker: RankerWeights | None  # its model's
    unknown_fields: UnknownFields  # of the filter


class Nearest(NamedTuple):
    """The nearest documents of some queries, and the state of the shard for which they hold."""

    state: object
    lists: NearestLists


class StoredPassage(NamedTuple):
    place: int  # from 0 in its document
    start: int
    end: int
    codes: bytes  # empty if the document is pending


class ViewShard:
    """Answers a search's calls about the documents of one view that pass a selection."""

    def __init__(self, view: View, selection: Selection) -> None:
        self._view, self._snapshot, self._selection = view, view.snapshot, selection
        self._last: Matcher | None = None
        self._nearest: NearestLists = {}

    def facts(self) -> Facts:
        snapshot = self._snapshot
        return Facts(
            snapshot.language(),
            snapshot.pending() > 0,
            current_ranker(snapshot),
            default_ranker(snapshot),
            self._selection.unknown_fields(snapshot),
        )

    def statistics(self, terms: Sequence[Term]) -> Statistics:
        """Count the units, and those that hold each term."""
        return self._view.inverted.statistics(terms)

    def holders(self, terms: Sequence[str]) -> dict[str, int]:
        """Count the documents with each term that any has, selected or not, and even deleted."""
        return self._view.inverted.documents.held(terms)

    def holds(self, term: str, spelling: str | None) -> bool:
        """Whether a selected document has a term. Its best few must also have any `spelling`."""
        found = self._view.inverted.documents.best_by_document([Term(term)], 1, self._among)
        if spelling is None:
            return bool(found)
        entries = self._snapshot.entries(list(found)[:_TEXTS_READ])
        texts = (f"{entry.title} {self._snapshot.text(entry)}".lower() for entry in entries)
        return any(re.search(rf"{spelling}(?<!\w{spelling})\b", text) for text in texts)

    def look_ahead(self, vectors: np.ndarray, count: int) -> Nearest:
        """Find `count` near documents for each of the (queries, D) vectors, for `candidates`."""
        assert self._view.vectors is not None
        # Of so few documents, a search scores nearly every passage anyway.
        if len(self._snapshot if self._among is None else self._among) > 2 * count:
            lists = self._view.vectors.nearest_documents(vectors, count, self._among)
            keys = ((vector.tobytes(), count) for vector in vectors)
            self._nearest = dict(zip(keys, lists, strict=True))
        return Nearest(self._state(), self._nearest)

    def adopt(self, nearest: Nearest) -> None:
        if nearest.state == self._state():
            self._nearest = nearest.lists

    def _state(self) -> object:
        snapshot, among = self._snapshot, self._among and hash(tuple(self._among))
        return snapshot.setting(Setting.INDEX_ID), snapshot.watermark(), snapshot.pending(), among

    def candidates(self, request: Request) -> Candidates:
        """The documents that the mode's lists bring, with raw signals under the shared IDF."""
        return find_candidates(self._matcher(request), self._among)

    def evidence(self, request: Request, entries: Sequence[Entry]) -> Evidence:
        """What the KNRM ranker needs of these encoded documents."""
        return gather_evidence(self._matcher(request), entries)

    def hits(self, request: Request, ranked: Sequence[Ranked]) -> list[Hit]:
        """A hit for each of these documents."""
        chooser = PassageChooser(self._matcher(request))
        return document_hits(chooser, ranked, request.options.passages)

    def passages(self, request: Request, ranked: Sequence[Ranked]) -> list[Candidate]:
        """The best `k` distinct passages of these documents, and a few to vary them with."""
        chooser, options = PassageChooser(self._matcher(request)), request.options
        originals = Originals(request.query, keep_duplicates=options.keep_duplicates)
        return passage_candidates(chooser, ranked, options.k, originals)

    def entry(self, id: str) -> Entry | None:
        return self._snapshot.entry_in_either_spelling(id)

    def document(self, entry: Entry) -> Document:
        return self._snapshot.document(entry)

    def document_vector(self, entry: Entry) -> bytes | None:
        """Its int8 vector, or None if it is pending."""
        if entry.number > self._snapshot.encoded_up_to():
            return None
        return self._snapshot.document_vectors([entry.number])[0]

    def word_scores(self, request: Request, entries: Sequence[Entry]) -> np.ndarray:
        """What each of the query's terms adds to each document's BM25, as (documents, terms)."""
        level, numbers = self._matcher(request).inverted.documents, [e.number for e in entries]
        by_term = [level.best_by_document([t], len(numbers), numbers) for t in request.query.terms]
        return np.array([[scores.get(number, 0.0) for scores in by_term] for number in numbers])

    def stored_passages(self, request: Request, ranked: Ranked) -> list[StoredPassage]:
        """The passages from which a hit's excerpts grow, best first."""
        chooser, entry = PassageChooser(self._matcher(request)), ranked.entry
        found = []
        for place in chooser.best_places(entry, ranked.rank, request.options.passages):
            number = [entry.first_passage + place]
            ((start, end),) = self._snapshot.offsets(number)
            found.append(StoredPassage(place, start, end, b"".join(self._snapshot.codes(number))))
        return found

    @cached_property
    def _among(self) -> Among:
        return self._selection.among(self._view)

    def _matcher(self, request: Request) -> Matcher:
        if self._last is None or self._last.request.key != request.key:
            self._last = Matcher(self._view, request, self._nearest)
        return self._last
