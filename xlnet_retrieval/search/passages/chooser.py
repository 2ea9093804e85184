"""Choosing the passages of a found document. P passages of a document."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.ranking import passages as ranker
from xlnet_retrieval.records import Passage
from xlnet_retrieval.search.candidates import Candidate
from xlnet_retrieval.search.passages.bm25 import MATCHING_PASSAGES, with_passage_bm25
from xlnet_retrieval.search.passages.evidence import (
    PassageQuery,
    best_neighbour,
    gather,
    passage_query,
)
from xlnet_retrieval.search.passages.excerpts import Excerpt, Layout, Span, excerpts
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


class _Scored(NamedTuple):
    """A document whose stored passages have been scored."""

    candidate: Candidate
    layout: Layout
    holding: dict[int, Span]
    chances: np.ndarray  # (P,) minus infinity for a passage that is not to be shown


def layout_of(snapshot: Snapshot, entry: Entry) -> Layout:
    spans = snapshot.spans(entry)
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

    def passages(
        self, candidates: Sequence[Candidate], rank: int, count: int | None
    ) -> list[Iterator[tuple[Passage, float]]]:
        """For each document its passages, best first, with their chances.

        The first document is at `rank` (from 0). `count` is about how many of a document's passages
        will be taken, or None for all. Scoring a few documents at once is quicker.
        """
        return list(map(self._shown, self._scored(candidates, rank, count)))

    def best_places(self, candidate: Candidate, rank: int, count: int) -> list[int]:
        """The places of `count` stored passages: those that the hit shows, then the next best."""
        (scored,) = self._scored([candidate], rank, count)
        count = min(count, len(scored.chances))
        shown = [found.place for found in islice(self._excerpts(scored), count)]
        best = np.argsort(-scored.chances, kind="stable")[:count]
        return list(dict.fromkeys(shown + best[scored.chances[best] > -np.inf].tolist()))[:count]

    def _scored(
        self, candidates: Sequence[Candidate], rank: int, count: int | None
    ) -> list[_Scored]:
        least = self._options.passages if self._options.unit == "document" else 0
        candidates = with_passage_bm25(self._view, self._query, candidates, least)
        layouts = [layout_of(self._view.snapshot, candidate.entry) for candidate in candidates]
        holdings = list(map(self._holding, layouts))
        chances = self._chances_of_each(candidates, layouts, holdings, rank, count)
        return list(map(_Scored, candidates, layouts, holdings, chances))

    def _shown(self, scored: _Scored) -> Iterator[tuple[Passage, float]]:
        candidate, layout, chances = scored.candidate, scored.layout, scored.chances
        lines = self._view.snapshot.line_starts(candidate.entry)
        for start, end, chance, at, _ in self._excerpts(scored):
            score = chance
            if self._options.mode == "dense":
                below_best = math.log(chance / chances.max()) / _COSINE_SHARPNESS
                score = max(float(candidate.cosines.max()) + below_best, -1.0)
            page, line = (bisect_right(s, start) or None for s in (layout.page_starts, lines))
            text, section = layout.text[start:end], layout.outline.path(at)
            yield Passage(start, end, text, score, page, section, line), chance

    def _excerpts(self, scored: _Scored) -> Iterator[Excerpt]:
        candidate, layout, holding, chances = scored
        rest = () if holding or len(candidate.cosines) else self._weaker_matches(candidate)
        return excerpts(layout, chances, self._options.context, holding, self._merit, rest)

    def _weaker_matches(self, candidate: Candidate) -> Iterator[int]:
        """Yield the places of the passages that match but got no BM25 score, best first."""
        if np.count_nonzero(candidate.passage_bm25) >= MATCHING_PASSAGES:
            count = candidate.entry.passages
            (whole,) = with_passage_bm25(self._view, self._query, [candidate], count)
            weaker = np.where(candidate.passage_bm25 > 0, 0, whole.passage_bm25)
            yield from np.argsort(-weaker, kind="stable")[: np.count_nonzero(weaker)].tolist()

    def _chances_of_each(
        self,
        candidates: Sequence[Candidate],
        layouts: Sequence[Layout],
        holdings: Sequence[Mapping[int, Span]],
        rank: int,
        count: int | None,
    ) -> list[np.ndarray]:
        masks = [_wanted(len(a.spans), held) for a, held in zip(layouts, holdings, strict=True)]
        logits: Iterable[np.ndarray]
        if self._query.encoding is not None and all(len(c.cosines) for c in candidates):
            logits = self._ranker_logits(candidates, layouts, masks, rank, count)
        else:
            logits = map(_plain_logits, candidates, holdings, masks)
        share = _NEIGHBOUR_SHARE if self._query.text else 0.0
        return [_as_chances(*pair, share) for pair in zip(logits, masks, strict=True)]

    def _ranker_logits(
        self,
        candidates: Sequence[Candidate],
        layouts: Sequence[Layout],
        masks: Sequence[np.ndarray],
        rank: int,
        count: int | None,
    ) -> Iterator[np.ndarray]:
        documents = []
        for at, (candidate, layout, wanted) in enumerate(
            zip(candidates, layouts, masks, strict=True), rank
        ):
            depth = max(DEPTHS[min(at, len(DEPTHS) - 1)], 4 * (count or len(wanted)))
            parts = (self._asked, candidate, layout.spans, layout.outline, depth, wanted)
            documents.append(gather(self._view, *parts))
        features = ranker.features_of_each(self._asked.tokens, documents)
        for evidence, inputs, wanted in zip(documents, features, masks, strict=True):
            logits = np.full(len(wanted), -np.inf)
            logits[evidence.places] = ranker.score(self._weights, inputs)
            yield logits

    @cached_property
    def _asked(self) -> PassageQuery:
        return passage_query(self._view, self._query)

    @cached_property
    def _weights(self) -> Mapping[str, np.ndarray]:
        return passage_ranker(self._view.snapshot)

    def _holding(self, layout: Layout) -> dict[int, Span]:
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


def _wanted(passages: int, holding: Mapping[int, Span]) -> np.ndarray:
    """A (P,) mask of the passages that may be shown: those that hold a phrase, or else all."""
    wanted = np.full(passages, not holding)
    wanted[list(holding)] = True
    return wanted


def _plain_logits(
    candidate: Candidate, holding: Mapping[int, Span], wanted: np.ndarray
) -> np.ndarray:
    if len(candidate.cosines):
        return (_COSINE_SHARPNESS * candidate.cosines).astype(float)
    matching = candidate.passage_bm25 > 0
    matching[0] |= not matching.any()  # with no match, a document shows how it begins
    shown = wanted if holding else matching
    return np.where(shown, _BM25_SHARPNESS * candidate.passage_bm25, -np.inf)


def _as_chances(logits: np.ndarray, wanted: np.ndarray, share: float) -> np.ndarray:
    """Turn logits into chances, and give each passage a share of its likelier neighbour's."""
    shown = wanted & (logits > -np.inf)
    chances = np.exp(np.minimum(logits - logits[shown].max(), 0))
    chances /= chances.sum()
    chances += share * best_neighbour(chances, 0.0)
    return np.where(shown, np.maximum(chances, 1e-30), -np.inf)
