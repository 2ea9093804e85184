"""How the passages of one shard's documents match a query. P passages of a document."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.search.query import Request
from xlnet_retrieval.storage.lexical.bm25 import Term
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.storage.view import View

MATCHING_PASSAGES = 32  # of a document that get a BM25 score; the others count as 0
_SHORT_DOCUMENT, _DOCUMENTS_AT_ONCE = 1000, 32  # the first in passages
_NOTHING = np.empty(0, np.float32)

# Documents that were found ahead, by a query's vector and the count wanted.
NearestLists = dict[tuple[bytes, int], list[int]]


@dataclass
class Fetched:
    """What has been read of one view, for the queries of a batch to share."""

    nearest: NearestLists = field(default_factory=dict)
    entries: dict[int, Entry] = field(default_factory=dict)
    document_vectors: dict[int, bytes] = field(default_factory=dict)


class Match(NamedTuple):
    entry: Entry
    cosines: np.ndarray  # (P,), or empty for a pending document and where the model has no say
    bm25: np.ndarray  # (P,)


class Matcher:
    """Scores passages for one request, and keeps the scores for the search's later stages."""

    def __init__(self, view: View, request: Request, fetched: Fetched | None = None) -> None:
        self._fetched = fetched or Fetched()
        self.request, self.query, self.snapshot = request, request.query, view.snapshot
        self.inverted, self._vectors = view.inverted.among(request.statistics), view.vectors
        self._encoded_up_to = view.snapshot.encoded_up_to()
        self._cosines: dict[int, np.ndarray] = {}
        self._bm25: dict[int, np.ndarray] = {}

    def entries(self, numbers: Collection[int]) -> list[Entry]:
        """The documents with these numbers that exist, in ascending order."""
        known = self._fetched.entries
        if new := set(numbers).difference(known):
            known |= {entry.number: entry for entry in self.snapshot.entries(new)}
        return list(filter(None, map(known.get, sorted(numbers))))

    def is_encoded(self, entry: Entry) -> bool:
        return entry.number <= self._encoded_up_to

    def nearest(self, count: int, among: Sequence[int] | None) -> list[int]:
        """The numbers of the documents with the nearest passages."""
        assert self._vectors is not None
        if found := self._fetched.nearest.get((self.request.vector.tobytes(), count)):
            return found
        return self._vectors.nearest_documents(self.request.vector[None], count, among)[0]

    def cosines(self, entries: Sequence[Entry]) -> list[np.ndarray]:
        """Each document's (P,) cosines, which are empty if it is pending."""
        assert self._vectors is not None
        new = [e for e in entries if e.number not in self._cosines and self.is_encoded(e)]
        found = self._vectors.similarities(self.request.vector, new)
        self._cosines.update(zip((entry.number for entry in new), found, strict=True))
        return [self._cosines.get(entry.number, _NOTHING) for entry in entries]

    def document_vectors(self, entries: Sequence[Entry]) -> list[bytes]:
        """The stored vectors of encoded documents, in the order given."""
        numbers, known = [entry.number for entry in entries], self._fetched.document_vectors
        if new := sorted(set(numbers).difference(known)):
            known.update(zip(new, self.snapshot.document_vectors(new), strict=True))
        return list(map(known.__getitem__, numbers))

    def codes(self, passages: Sequence[Sequence[int]]) -> list[list[bytes]]:
        """The token codes of several lists of passages, each in ascending order, in one read."""
        numbers = sorted(chain.from_iterable(passages))
        codes = dict(zip(numbers, self.snapshot.codes(numbers), strict=False))
        if len(codes) < len(numbers):
            raise self.snapshot.damage_error("a document's token codes are")
        return [[codes[number] for number in sorted(some)] for some in passages]

    def matches(self, entries: Sequence[Entry], count: int = 0) -> list[Match]:
        """Each document's cosines, and the BM25 of its best passages, at least `count` of them."""
        if count > MATCHING_PASSAGES:
            bm25 = self._passage_bm25(entries, count)
        else:
            new = [entry for entry in entries if entry.number not in self._bm25]
            self._bm25 |= self._passage_bm25(new, MATCHING_PASSAGES)
            bm25 = self._bm25
        cosines = self.cosines(entries) if self.request.is_semantic else [_NOTHING] * len(entries)
        return list(map(Match, entries, cosines, (bm25[entry.number] for entry in entries)))

    def holders(self, entries: Sequence[Entry], terms: Iterable[str]) -> dict[str, np.ndarray]:
        """For each term, the numbers of these documents' passages that hold it."""
        level, numbers = self.inverted.passages, [entry.number for entry in entries]
        most = sum(entry.passages for entry in entries)
        return {term: level.passages_of([Term(term)], numbers, most)[0] for term in terms}

    def _passage_bm25(self, entries: Sequence[Entry], count: int) -> dict[int, np.ndarray]:
        level, terms = self.inverted.passages, self.query.terms
        found = {entry.number: np.zeros(entry.passages) for entry in entries}
        # One query for many short documents is quicker than one for each.
        short = [entry for entry in entries if entry.passages <= _SHORT_DOCUMENT]
        groups = [[entry] for entry in entries if entry.passages > _SHORT_DOCUMENT]
        groups += [
            short[at : at + _DOCUMENTS_AT_ONCE] for at in range(0, len(short), _DOCUMENTS_AT_ONCE)
        ]
        for some in groups:
            most = sum(entry.passages for entry in some) if len(some) > 1 else count
            passages, scores = level.passages_of(terms, (entry.number for entry in some), most)
            for entry in some:
                places = passages - entry.first_passage
                best = np.flatnonzero((places >= 0) & (places < entry.passages))[:count]
                found[entry.number][places[best]] = scores[best]
        return found
