"""One query against one view: candidates, fusion, then KNRM. B candidates, Q query tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from xlnet_retrieval.ranking import fusion
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.storage.lexical.analysis import query_words
from xlnet_retrieval.storage.lexical.bm25 import any_of
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.storage.vectors.int8 import unit_vectors
from xlnet_retrieval.storage.view import View

if TYPE_CHECKING:
    import torch

    from xlnet_retrieval.encoder.engine import Engine
    from xlnet_retrieval.records import EncodedQuery

# Documents taken from each list, unless k is larger. Fixed, so that k does not move the top hits.
LIST_DEPTH = 100
FEWEST_RANKED_PASSAGES, MOST_RANKED_PASSAGES = 4, 12  # for short and for long queries
# How much a document's best-worded passage gains on its cosine, when passages are chosen.
_WORDING_BONUS = 0.25
_LEAST_LEXICAL_PASSAGES = 32
_SHORT_DOCUMENT, _DOCUMENTS_AT_ONCE = 1000, 32  # the first in passages


@dataclass
class Candidate:
    entry: Entry
    score: float
    cosines: np.ndarray | None = None  # of each of its passages
    vector: np.ndarray = field(default_factory=lambda: np.empty(0))  # of the whole document
    signals: np.ndarray = field(default_factory=lambda: np.empty(0))  # standardised
    wording: np.ndarray | None = None  # BM25 of each of its passages, once asked for


def by_score(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Ties go to the greater id, as in trec_eval."""
    return sorted(candidates, key=lambda c: (c.score, c.entry.id), reverse=True)


def highest(entry: Entry, scores: np.ndarray, count: int) -> dict[int, float]:
    """Passage numbers with their scores, best first, given a score for each of its passages."""
    order = np.argsort(-scores, kind="stable")[:count]
    return {entry.first_passage + int(at): float(scores[at]) for at in order}


class Search:
    def __init__(
        self, view: View, query: str, encoded: "EncodedQuery | None", among: list[int] | None
    ) -> None:
        self._view, self._encoded, self.snapshot = view, encoded, view.snapshot
        self._words = query_words(query, view.snapshot.language())
        self._terms = any_of(word.term for word in self._words)
        self._query, self._among = query, among
        self.length = fusion.query_length(len(encoded.tokens)) if encoded else 0.0

    def bm25(self, count: int) -> list[Candidate]:
        return self._by_words(count, self._among)

    def bm25_near(self, count: int, wanted: int, least: float) -> list[Candidate]:
        """As `bm25` and then `near`, but both lists deepen until `wanted` documents are left."""
        while True:
            ranked = self.bm25(count)
            if len(kept := self.near(ranked, least)) >= wanted or len(ranked) < count:
                return kept
            if len(close := self.near(self.dense(count), least)) < count:
                return self._by_words(count, [candidate.entry.number for candidate in close])
            count *= 8

    def near(self, ranked: list[Candidate], least: float) -> list[Candidate]:
        """Those whose best passage has a cosine of at least `least`."""
        assert self._view.vectors is not None and self._encoded is not None
        unseen = [candidate.entry for candidate in ranked if candidate.cosines is None]
        found = iter(self._view.vectors.similarities(self._encoded.vector, unseen))
        return [
            c for c in ranked if (next(found) if c.cosines is None else c.cosines).max() >= least
        ]

    def unmatched(self, ranked: Sequence[Candidate]) -> list[Candidate]:
        """The documents that pass the filters but are not in `ranked`, by id."""
        numbers = set(self._among or ()) - {candidate.entry.number for candidate in ranked}
        entries = sorted(self.snapshot.entries(numbers), key=lambda entry: entry.id)
        return [Candidate(entry, 0.0) for entry in entries]

    def dense(self, count: int) -> list[Candidate]:
        return by_score(self._densely_scored(self._nearest(count)))

    def hybrid(self, count: int) -> list[Candidate]:
        levels = (self._view.inverted.documents, self._view.inverted.windows)
        lists = [level.best_by_document(self._terms, count, self._among) for level in levels]
        numbers = set(self._nearest(count)).union(*lists)
        if not (candidates := self._densely_scored(numbers)):
            return []
        lexical = []
        for level, scores in zip(levels, lists, strict=True):
            if len(scores) == count:  # a shorter list holds every match already
                unscored = numbers - scores.keys()
                scores |= level.best_by_document(self._terms, len(unscored), unscored)
            lexical.append(np.array([scores.get(c.entry.number, 0.0) for c in candidates]))
        dense = np.array([candidate.score for candidate in candidates])
        signals = fusion.standardise(fusion.Signals(lexical[0], lexical[1], dense))
        fused = fusion.fuse(signals, self.length)
        for candidate, row, score in zip(candidates, signals, fused, strict=True):
            candidate.signals, candidate.score = row, float(score)
        return by_score(candidates)

    def rerank(
        self, ranked: list[Candidate], weights: RankerWeights, depth: int, engine: "Engine"
    ) -> list[Candidate]:
        """Rescore the first `depth` of `hybrid`'s candidates. The rest keep their order below."""
        from xlnet_retrieval.ranking import knrm

        top, rest = ranked[:depth], ranked[depth:]
        if not top:
            return ranked
        last_fused = top[-1].score
        scores = knrm.score(weights, self.ranker_inputs(top, weights, engine), self.length)
        for candidate, score in zip(top, scores, strict=True):
            candidate.score = float(score)
        for candidate in rest:
            candidate.score += float(scores.min()) - last_fused - 1e-3
        return by_score(top) + rest

    def ranker_inputs(
        self, candidates: Sequence[Candidate], weights: RankerWeights, engine: "Engine"
    ) -> np.ndarray:
        from xlnet_retrieval.search import plain_features

        if not weights.is_plain:
            return self.features(candidates, engine.device)
        query = [plain_features.query_vectors(engine, self._query)]
        documents = (self.snapshot.document(candidate.entry) for candidate in candidates)
        return np.concatenate([plain_features.plain_features(engine, d, query) for d in documents])

    def features(self, candidates: Sequence[Candidate], device: "torch.device") -> np.ndarray:
        """The ranker's (B, F) inputs, for candidates from `hybrid`."""
        from xlnet_retrieval.ranking import knrm

        assert self._encoded is not None
        self.score_wording(candidates)
        rarities = [self._view.inverted.passages.idf(word.term) for word in self._words]
        starts, ends = self._encoded.offsets.T
        importance = np.zeros(len(starts))  # (Q,) a word's rarity, shared among its tokens
        for word, rarity in zip(self._words, rarities, strict=True):
            first, last = (
                np.searchsorted(ends, word.start, "right"),
                np.searchsorted(starts, word.end),
            )
            importance[first:last] += rarity / max(int(last - first), 1)
        if not importance.any():
            importance += 1
        extra = (MOST_RANKED_PASSAGES - FEWEST_RANKED_PASSAGES) * self.length
        evidence = []
        for candidate, likeness in zip(candidates, self._neighbours(candidates), strict=True):
            assert candidate.cosines is not None
            chosen = self.best_passages(candidate, FEWEST_RANKED_PASSAGES + round(extra), True)
            wording = np.sort(self._wording(candidate))[-3:] / (sum(rarities) or 1.0)
            evidence.append(
                knrm.Evidence(
                    signals=candidate.signals,
                    passage_bm25=float(wording[-1]),
                    three_passages_bm25=float(wording.sum()) / 3,
                    passage_cosine=float(candidate.cosines.max()),
                    neighbours=float(likeness),
                    codes=self.snapshot.codes(chosen),
                )
            )
        return knrm.features(self._encoded.tokens, importance / importance.sum(), evidence, device)

    def _neighbours(self, candidates: Sequence[Candidate]) -> np.ndarray:
        from xlnet_retrieval.ranking import knrm

        fused = fusion.fuse(np.stack([candidate.signals for candidate in candidates]), self.length)
        return knrm.neighbours(np.stack([candidate.vector for candidate in candidates]), fused)

    def best_passages(self, candidate: Candidate, count: int, by_words: bool) -> dict[int, float]:
        """Passage numbers with their scores, best first."""
        if candidate.cosines is None:
            scores = self._wording(candidate, count)
            count = min(count, max(1, int(np.count_nonzero(scores))))
        elif by_words:
            wording = self._wording(candidate, count)
            scores = candidate.cosines + _WORDING_BONUS * wording / (wording.max() or 1.0)
        else:
            scores = candidate.cosines
        return highest(candidate.entry, scores, count)

    def score_wording(self, candidates: Sequence[Candidate]) -> None:
        """What `_wording` would find for each. One query for many short documents is quicker."""
        short = [c for c in candidates if c.wording is None and c.entry.passages <= _SHORT_DOCUMENT]
        for start in range(0, len(short), _DOCUMENTS_AT_ONCE):
            some = short[start : start + _DOCUMENTS_AT_ONCE]
            passages, scores = self._view.inverted.passages.passages_of(
                self._terms, (c.entry.number for c in some), sum(c.entry.passages for c in some)
            )
            for candidate in some:
                places, size = passages - candidate.entry.first_passage, candidate.entry.passages
                best = np.flatnonzero((places >= 0) & (places < size))[:_LEAST_LEXICAL_PASSAGES]
                candidate.wording = np.zeros(size)
                candidate.wording[places[best]] = scores[best]

    def _wording(self, candidate: Candidate, count: int = 0) -> np.ndarray:
        """BM25 of a document's best-worded passages, and 0 for the others."""
        if candidate.wording is None or count > _LEAST_LEXICAL_PASSAGES:
            entry, count = candidate.entry, max(count, _LEAST_LEXICAL_PASSAGES)
            found = self._view.inverted.passages.best_passages(self._terms, entry.number, count)
            candidate.wording = np.zeros(entry.passages)
            for passage, score in found.items():
                candidate.wording[passage - entry.first_passage] = score
        return candidate.wording

    def _by_words(self, count: int, among: list[int] | None) -> list[Candidate]:
        scores = self._view.inverted.documents.best_by_document(self._terms, count, among)
        entries = self.snapshot.entries(scores)
        return by_score([Candidate(entry, scores[entry.number]) for entry in entries])

    def _nearest(self, count: int) -> list[int]:
        assert self._view.vectors is not None and self._encoded is not None
        return self._view.vectors.nearest_documents(self._encoded.vector, count, self._among)

    def _densely_scored(self, numbers: Sequence[int] | set[int]) -> list[Candidate]:
        assert self._view.vectors is not None and self._encoded is not None
        snapshot, query = self.snapshot, self._encoded.vector
        if not (entries := snapshot.entries(numbers)):
            return []
        cosines = self._view.vectors.similarities(query, entries)
        wholes = unit_vectors(snapshot.document_vectors(numbers), len(query))
        scores = fusion.dense_score(cosines, np.einsum("bd,d->b", wholes, query)).tolist()
        return list(map(Candidate, entries, scores, cosines, wholes))
