"""Choosing the passages of a found document. P passages of a document."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.ranking import confidence
from xlnet_retrieval.ranking import passages as ranker
from xlnet_retrieval.ranking.confidence import Standing, Support
from xlnet_retrieval.records import Passage
from xlnet_retrieval.search.matches import MATCHING_PASSAGES, Match, Matcher
from xlnet_retrieval.search.passages.context import Context, syntax_of
from xlnet_retrieval.search.passages.evidence import (
    PassageQuery,
    best_neighbour,
    gather,
    passage_query,
)
from xlnet_retrieval.search.passages.excerpts import Excerpt, Layout, Span, excerpts
from xlnet_retrieval.search.passages.outline import Outline
from xlnet_retrieval.search.rankers import trained_passage_ranker
from xlnet_retrieval.search.selection import phrase_spans
from xlnet_retrieval.storage.lexical.analysis import words
from xlnet_retrieval.storage.snapshot import Entry, Snapshot

# Passages that the ranker reads of the first document, the next two and the rest.
DEPTHS = (384, 128, 128, 48)
# Cosine and BM25 seldom miss the answer to a query as long as a paragraph, so fewer are read.
_LONG_QUERY_DEPTHS, _LONG_QUERY_TOKENS = (128, 48, 48, 24), (48, 80)
_NEIGHBOUR_SHARE = 0.3  # of its likelier neighbour's chance, which an excerpt will take in
_MATCH, _BEST_MATCH = ranker.PAIR_FEATURES.index("match"), ranker.TOKEN_FEATURES.index("best_match")
_FIGURE = 6.0  # the logit for holding a figure that is all of the query
_BM25_SHARPNESS, _COSINE_SHARPNESS = 0.7, 20.0  # what turns each into a logit


class Ranked(NamedTuple):
    """A document with its place among those of all the shards."""

    entry: Entry
    score: float  # a logit, where passages compete
    rank: int  # from 0
    standing: Standing = Standing()


class _RankerOutput(NamedTuple):
    """What the ranker made of the R stored passages that it read of an encoded document."""

    places: np.ndarray  # (R,) ascending
    middles: np.ndarray  # (R,) offsets in the text
    features: ranker.Features
    shares: np.ndarray  # (R,) each one's chance of being the best


class _Scored(NamedTuple):
    """A document whose stored passages have been scored."""

    match: Match
    layout: Layout
    holding: dict[int, Span]
    chances: np.ndarray  # (P,) minus infinity for a passage that is not to be shown
    reading: _RankerOutput | None


class Chosen(NamedTuple):
    """A passage that may be shown, with what it was chosen by."""

    passage: Passage
    document: Ranked
    excerpt: Excerpt
    scored: _Scored


class Judgment(NamedTuple):
    """Whether a passage answers. Q query tokens, F features."""

    confidence: float
    as_if_first: float  # its confidence if no document were ranked above its own
    matches: np.ndarray  # (Q,) each token's best match, times its share of the query
    features: np.ndarray  # (F,) which the calibration is fitted to


def layout_of(snapshot: Snapshot, entry: Entry) -> Layout:
    spans = snapshot.spans(entry)
    outline = Outline(snapshot.sections(entry))
    return Layout(snapshot.text(entry), spans, outline, snapshot.page_starts(entry))


class PassageChooser:
    """Chooses passages for one query, with the best evidence that the search has.

    With an encoded query that is the passage ranker, which for a pending document sees only which
    words match. Without one it is BM25, or for a search by example the cosines. A passage's score
    is its chance of being the document's best. In mode dense and by example it is on the scale of
    cosines, which `min_similarity` tests.
    """

    def __init__(self, matcher: Matcher) -> None:
        self._matcher, self._snapshot = matcher, matcher.snapshot
        self._query, self._options = matcher.query, matcher.request.options

    def passages(self, documents: Sequence[Ranked], count: int | None) -> list[Iterator[Chosen]]:
        """For each document its passages, best first, as yet with no confidence.

        `count` is about how many of a document's passages will be taken, or None for all. Scoring
        a few documents at once is quicker.
        """
        entries, ranks = [d.entry for d in documents], [d.rank for d in documents]
        return list(map(self._shown, documents, self._scored(entries, ranks, count)))

    def judged(self, chosen: Sequence[Chosen]) -> list[Judgment | None]:
        """Judge whether passages answer. It takes their token codes, so some may get None."""
        rows = [at for at, each in enumerate(chosen) if each.scored.reading]
        if not (rows and (calibration := self._query.calibration)):
            return [None] * len(chosen)
        idf = self._asked.tokens.idf
        importance = idf / idf.sum() if idf.any() else np.full(len(idf), 1 / len(idf))
        supports = [_support(chosen[at]) for at in rows]
        table = confidence.features(importance, supports)
        both = confidence.chances(calibration, np.vstack([table, confidence.as_if_first(table)]))
        matches = importance * [support.matches for support in supports]
        judgments = map(Judgment, *both.round(3).reshape(2, -1).tolist(), matches, table)
        return list(map(dict(zip(rows, judgments, strict=True)).get, range(len(chosen))))

    def best_places(self, entry: Entry, rank: int, count: int) -> list[int]:
        """The places of `count` stored passages: those that the hit shows, then the next best."""
        (scored,) = self._scored([entry], [rank], count)
        count = min(count, len(scored.chances))
        shown = [found.place for found in islice(self._excerpts(scored), count)]
        best = np.argsort(-scored.chances, kind="stable")[:count]
        return list(dict.fromkeys(shown + best[scored.chances[best] > -np.inf].tolist()))[:count]

    def _scored(
        self, entries: Sequence[Entry], ranks: Sequence[int], count: int | None
    ) -> list[_Scored]:
        least = self._options.passages if self._options.unit == "document" else 0
        matches = self._matcher.matches(entries, least)
        layouts = [layout_of(self._snapshot, entry) for entry in entries]
        holdings = list(map(self._holding, layouts))
        masks = [_wanted(e.passages, held) for e, held in zip(entries, holdings, strict=True)]
        logits = list(map(_plain_logits, matches, holdings, masks))
        readings: list[_RankerOutput | None] = [None] * len(entries)
        for rows, holders in self._for_the_ranker(matches):
            depths = [self._depth(ranks[at], count or entries[at].passages) for at in rows]
            documents = [
                gather(
                    self._snapshot, self._asked, matches[at], layouts[at], depth, masks[at], holders
                )
                for at, depth in zip(rows, depths, strict=True)
            ]
            features = ranker.features_of_each(self._asked.tokens, documents)
            figures = self._figures([entries[at] for at in rows])
            for at, evidence, inputs in zip(rows, documents, features, strict=True):
                logits[at] = np.full(entries[at].passages, -np.inf)
                own = ranker.score(self._weights, inputs)
                numbers = entries[at].first_passage + evidence.places
                own += sum(gain * np.isin(numbers, held) for gain, held in figures)
                logits[at][evidence.places] = own
                if holders is None:
                    middles = layouts[at].spans[evidence.places].sum(axis=1) // 2
                    odds = np.exp(own - own.max())
                    readings[at] = _RankerOutput(
                        evidence.places, middles, inputs, odds / odds.sum()
                    )
        share = _NEIGHBOUR_SHARE if self._query.text else 0.0
        chances = [_as_chances(*pair, share) for pair in zip(logits, masks, strict=True)]
        return list(map(_Scored, matches, layouts, holdings, chances, readings))

    def _for_the_ranker(
        self, matches: Sequence[Match]
    ) -> Iterator[tuple[list[int], dict[str, np.ndarray] | None]]:
        """Yield the rows of the encoded documents, then the pending ones' with their words."""
        if self._query.encoding is None or not self._matcher.request.is_semantic:
            return
        if encoded := [at for at, match in enumerate(matches) if len(match.cosines)]:
            yield encoded, None
        if pending := [at for at, match in enumerate(matches) if not len(match.cosines)]:
            entries, terms = [matches[at].entry for at in pending], set(self._asked.terms) - {""}
            yield pending, self._matcher.holders(entries, terms)

    def _figures(self, entries: Sequence[Entry]) -> list[tuple[float, np.ndarray]]:
        """For each number or date of the query, its gain, and the passages that hold it.

        The model sees little difference between 24 and 25, and much between 2875 and 2,875.
        """
        if not self._query.figures:
            return []
        idfs = {t.text: self._matcher.inverted.passages.idf(t.text) for t in self._query.terms}
        holders = self._matcher.holders(entries, self._query.figures)
        return [(_FIGURE * idfs[t] / sum(idfs.values()), held) for t, held in holders.items()]

    def _shown(self, document: Ranked, scored: _Scored) -> Iterator[Chosen]:
        match, layout, _, chances, _ = scored
        lines = self._snapshot.line_starts(match.entry)
        context = Context(layout.text, syntax_of(match.entry))
        for excerpt in self._excerpts(scored):
            start, end, chance, at, _ = excerpt
            score = chance
            if self._options.mode == "dense" and len(match.cosines):
                below_best = math.log(chance / chances.max()) / _COSINE_SHARPNESS
                score = max(float(match.cosines.max()) + below_best, -1.0)
            page, line = (bisect_right(s, start) or None for s in (layout.page_starts, lines))
            text, section = layout.text[start:end], layout.outline.path(at)
            prompt = context.prompt_text(match.entry.title, section, start, end)
            passage = Passage(start, end, text, score, page, section, line, prompt_text=prompt)
            yield Chosen(passage, document, excerpt, scored)

    def _excerpts(self, scored: _Scored) -> Iterator[Excerpt]:
        match, layout, holding, chances, _ = scored
        rest = () if holding or self._matcher.request.is_semantic else self._weaker_matches(match)
        return excerpts(layout, chances, self._options.context, holding, self._page_score, rest)

    def _weaker_matches(self, match: Match) -> Iterator[int]:
        """Yield the places of the passages that match but got no BM25 score, best first."""
        if np.count_nonzero(match.bm25) >= MATCHING_PASSAGES:
            (whole,) = self._matcher.matches([match.entry], match.entry.passages)
            weaker = np.where(match.bm25 > 0, 0, whole.bm25)
            yield from np.argsort(-weaker, kind="stable")[: np.count_nonzero(weaker)].tolist()

    def _depth(self, rank: int, count: int) -> int:
        """How many passages the ranker reads of the document at `rank`, to choose `count`."""
        ends = [depths[min(rank, len(depths) - 1)] for depths in (DEPTHS, _LONG_QUERY_DEPTHS)]
        depth = np.interp(len(self._query.encoded.tokens), _LONG_QUERY_TOKENS, ends)
        return max(int(depth), 4 * count)

    @cached_property
    def _asked(self) -> PassageQuery:
        return passage_query(self._matcher)

    @cached_property
    def _weights(self) -> Mapping[str, np.ndarray]:
        weights = trained_passage_ranker(self._snapshot) or self._query.passage_weights
        assert weights is not None
        return weights

    def _holding(self, layout: Layout) -> dict[int, Span]:
        """The stored passages in which a phrase begins, each with its first such phrase."""
        holding: dict[int, Span] = {}
        for span in phrase_spans(self._options.phrase, self._query.language, layout.text):
            place = int(np.searchsorted(layout.spans[:, 1], span[0], "right"))
            holding.setdefault(min(place, len(layout.spans) - 1), span)
        return holding

    def _page_score(self, text: str) -> int:
        """How many of the query's words a text has. Among equals, a longer text is better."""
        terms = {word.term for word in words(text, self._query.language)}
        return 10_000 * len(terms & {word.term for word in self._query.words}) + len(text)


def _wanted(passages: int, holding: Mapping[int, Span]) -> np.ndarray:
    """A (P,) mask of the passages that may be shown: those that hold a phrase, or else all."""
    wanted = np.full(passages, not holding)
    wanted[list(holding)] = True
    return wanted


def _plain_logits(match: Match, holding: Mapping[int, Span], wanted: np.ndarray) -> np.ndarray:
    if len(match.cosines):
        return (_COSINE_SHARPNESS * match.cosines).astype(float)
    matching = match.bm25 > 0
    matching[0] |= not matching.any()  # with no match, a document shows how it begins
    shown = wanted if holding else matching
    return np.where(shown, _BM25_SHARPNESS * match.bm25, -np.inf)


def _as_chances(logits: np.ndarray, wanted: np.ndarray, share: float) -> np.ndarray:
    """Turn logits into chances, and give each passage a share of its likelier neighbour's."""
    shown = wanted & (logits > -np.inf)
    chances = np.exp(np.minimum(logits - logits[shown].max(), 0))
    chances /= chances.sum()
    chances += share * best_neighbour(chances, 0.0)
    return np.where(shown, np.maximum(chances, 1e-30), -np.inf)


def _support(chosen: Chosen) -> Support:
    """Pool what the ranker read of the stored passages that an excerpt covers."""
    _, document, excerpt, (match, *_, reading) = chosen
    assert reading is not None
    first, last = reading.middles.searchsorted((excerpt.start, excerpt.end)).tolist()
    own = int(reading.places.searchsorted(excerpt.place))
    some = slice(min(first, own), max(last, own + 1))
    return Support(
        document.standing,
        reading.features.tokens[:, _BEST_MATCH],
        reading.features.pairs[:, some, _MATCH].max(axis=1),
        max(match.cosines[reading.places[some]].tolist()),
        sum(reading.shares[some].tolist()),
    )
