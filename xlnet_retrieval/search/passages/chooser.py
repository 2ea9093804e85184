"""Choosing the passages of a found document. P passages of a document."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.ranking import passages as ranker
from xlnet_retrieval.records import Passage
from xlnet_retrieval.search.candidates import Candidate
from xlnet_retrieval.search.passages.bm25 import with_passage_bm25
from xlnet_retrieval.search.passages.evidence import PassageQuery, gather, passage_query
from xlnet_retrieval.search.passages.excerpts import Layout, Span, excerpts
from xlnet_retrieval.search.passages.outline import Outline
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.search.rankers import passage_ranker
from xlnet_retrieval.search.selection import phrase_spans
from xlnet_retrieval.storage.lexical.analysis import words
from xlnet_retrieval.storage.snapshot import Entry, Snapshot
from xlnet_retrieval.storage.view import View

# Passages that the ranker reads of the first document, the next two and the rest.
DEPTHS = (384, 128, 128, 48)
_NEIGHBOUR_SHARE = 0.3  # of its likelier neighbour's chance, which an excerpt will take in
_BM25_SHARPNESS, _COSINE_SHARPNESS = 0.7, 20.0  # what turns each into a logit


def layout_of(snapshot: Snapshot, entry: Entry) -> Layout:
    spans = np.array(snapshot.offsets(entry.passage_numbers))
    outline = Outline(snapshot.sections(entry))
    return Layout(snapshot.text(entry), spans, outline, snapshot.page_starts(entry))


class PassageChooser:
    """Chooses passages for one query, with the best evidence that the search has.

    With an encoded query that is the passage ranker. Without one it is BM25, or for a search by
    example the cosines. A passage's score is its chance of being the document's best. In mode
    dense and by example it is on the scale of cosines, which `min_similarity` tests.
    """

    def __init__(self, view: View, query: Query, options: SearchOptions) -> None:
        self._view, self._query, self._options = view, query, options

    def prepared(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Add the passages' BM25, which is quicker to find for many documents at once."""
        count = self._options.passages if self._options.unit == "document" else 0
        return with_passage_bm25(self._view, self._query, candidates, count)

    def passages(
        self, candidate: Candidate, rank: int, count: int
    ) -> Iterator[tuple[Passage, float]]:
        """Yield the passages of the document at `rank` (from 0), best first, with their chances.

        `count` is about how many will be taken.
        """
        snapshot, entry, options = self._view.snapshot, candidate.entry, self._options
        layout, lines = layout_of(snapshot, entry), snapshot.line_starts(entry)
        holding = self.holding(layout)
        chances = self.chances(candidate, layout, rank, count, holding)
        for start, end, chance, at in excerpts(
            layout, chances, options.context, holding, self._merit
        ):
            score = chance
            if options.mode == "dense":
                below_best = math.log(chance / chances.max()) / _COSINE_SHARPNESS
                score = max(float(candidate.cosines.max()) + below_best, -1.0)
            page, line = (bisect_right(s, start) or None for s in (layout.page_starts, lines))
            text, section = layout.text[start:end], layout.outline.path(at)
            yield Passage(start, end, text, score, page, section, line), chance

    def chances(
        self,
        candidate: Candidate,
        layout: Layout,
        rank: int,
        count: int,
        holding: Mapping[int, Span] | None = None,
    ) -> np.ndarray:
        """The (P,) scores of the stored passages: minus infinity for one not to be shown."""
        wanted = np.ones(len(layout.spans), bool)
        if holding:
            wanted = np.isin(np.arange(len(wanted)), list(holding))
        logits = np.full(len(wanted), -np.inf)
        if self._query.encoding is not None and len(candidate.cosines):
            depth = max(DEPTHS[min(rank, len(DEPTHS) - 1)], 4 * count)
            parts = (self._asked, candidate, layout.spans, layout.outline, depth, wanted)
            evidence = gather(self._view, *parts)
            features = ranker.features(self._asked.tokens, evidence)
            logits[evidence.places] = ranker.score(self._weights, features)
        elif len(candidate.cosines):
            logits[:] = _COSINE_SHARPNESS * candidate.cosines
        else:
            matching = candidate.passage_bm25 > 0
            matching[0] |= not matching.any()  # with no match, a document shows how it begins
            shown = wanted if holding else matching
            logits[shown] = _BM25_SHARPNESS * candidate.passage_bm25[shown]
        return _as_chances(logits, wanted, _NEIGHBOUR_SHARE if self._query.text else 0.0)

    @cached_property
    def _asked(self) -> PassageQuery:
        return passage_query(self._view, self._query)

    @cached_property
    def _weights(self) -> Mapping[str, np.ndarray]:
        return passage_ranker(self._view.snapshot)

    def holding(self, layout: Layout) -> dict[int, Span]:
        """The stored passages in which a phrase begins, each with its first such phrase."""
        holding: dict[int, Span] = {}
        for span in phrase_spans(self._options.phrase, self._query.language, layout.text):
            place = int(np.searchsorted(layout.spans[:, 1], span[0], "right"))
            holding.setdefault(min(place, len(layout.spans) - 1), span)
        return holding

    def _merit(self, text: str) -> int:
        """How many of the query's words a text has. Among equals, a longer text is better."""
        terms = {word.term for word in words(text, self._query.language)}
        return 10_000 * len(terms & {word.term for word in self._query.words}) + len(text)


def _as_chances(logits: np.ndarray, wanted: np.ndarray, share: float) -> np.ndarray:
    """Turn logits into chances, and give each passage a share of its likelier neighbour's."""
    shown = wanted & (logits > -np.inf)
    chances = np.exp(np.minimum(logits - logits[shown].max(), 0))
    chances /= chances.sum()
    padded = np.pad(chances, 1)
    chances += share * np.maximum(padded[:-2], padded[2:])
    return np.where(shown, chances.clip(1e-30), -np.inf)
