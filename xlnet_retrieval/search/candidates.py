"""A query's candidates as columns, and the fusion of their signals. B candidates, F features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from xlnet_retrieval.ranking import feedback, fusion, pending
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.storage.vectors.int8 import unit_vectors

# Documents taken from each list, unless k is larger. Fixed, so that k does not move the top hits.
LIST_DEPTH = 100
PARTLY_NAMED, WHOLLY_NAMED = 1, 2


@dataclass(frozen=True)
class Candidates:
    """A row for each document. NaN stands for what is unknown, or was not needed."""

    entries: np.ndarray  # (B,) of `Entry`
    scores: np.ndarray  # (B,)
    shards: np.ndarray  # (B,) the position of each one's shard
    signals: np.ndarray  # raw (B, `fusion.Signals`), and after `fuse` (B, `fusion.FUSED`)
    cosines: np.ndarray  # (B,) of the best passage. NaN for a pending document
    whole_cosines: np.ndarray  # (B,) of the document's own vector
    vectors: np.ndarray  # (B,) that vector, as it is stored
    listed: np.ndarray  # (B, 3) whether the list for each signal brought it
    named: np.ndarray  # (B,) how far the query names its file, or 0
    code_scores: np.ndarray  # (B,) its BM25 for the query's codes. NaN if it has none of them
    lifts: np.ndarray  # (B,) the part of the score that it has for being an exact match
    features: np.ndarray  # (B, F) what the ranker scored

    @classmethod
    def of(cls, entries: Sequence[Entry], **columns: Any) -> Self:
        rows = len(entries)
        unknown = np.full(rows, np.nan)
        blank = {
            **dict.fromkeys(("scores", "lifts"), np.zeros(rows)),
            **dict.fromkeys(("shards", "named"), np.zeros(rows, np.intp)),
            **dict.fromkeys(("cosines", "whole_cosines", "code_scores"), unknown),
            "signals": np.full((rows, 3), np.nan),
            "vectors": np.full(rows, None),
            "listed": np.zeros((rows, 3), bool),
            "features": np.empty((rows, 0)),
        }
        return cls(np.fromiter(entries, object, rows), **blank | columns)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, rows: slice | np.ndarray | list[int]) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @property
    def encoded(self) -> np.ndarray:
        """A (B,) mask of those with vectors, in a search that has read the vectors."""
        return np.asarray(~np.isnan(self.cosines))

    @property
    def length(self) -> float:
        """From 0 where the documents are short to 1 where they are long."""
        return fusion.document_length([entry.passages for entry in self.entries])

    def unit_vectors(self) -> np.ndarray:
        """The (B, D) vectors of encoded documents."""
        return unit_vectors(self.vectors.tolist(), len(self.vectors[0]))

    def is_of(self, shard: int, entry: Entry) -> np.ndarray:
        """A (B,) mask of the row, if there is one, of this shard's document."""
        same = np.array([other == entry for other in self.entries], bool)
        return np.asarray((self.shards == shard) & same)

    def by_score(self) -> Self:
        """Sort, best first. Ties go to the greater id, as in trec_eval."""
        order = np.argsort(-self.scores)
        if (np.diff(self.scores[order]) < 0).all():
            return self[order]
        keys = list(zip(self.scores.tolist(), (entry.id for entry in self.entries), strict=True))
        return self[np.array(sorted(range(len(keys)), key=keys.__getitem__, reverse=True), np.intp)]

    def near(self, least: float | None) -> Self:
        """Keep those whose best passage has a cosine of at least `least`."""
        return self if least is None else self[self.cosines >= np.float32(least)]


def by_words(found: Candidates) -> Candidates:
    """Sort by BM25. Those that only pass the filters come last, by id."""
    matches = found.listed[:, 0] | (found.named > 0)
    rest = sorted(np.flatnonzero(~matches).tolist(), key=lambda row: found.entries[row].id)
    return Candidates.joined([found[matches].by_score(), found[rest]])


def by_vector(found: Candidates) -> Candidates:
    """Sort by the dense score, which for a pending document is estimated."""
    return replace(found, scores=_signals(found).dense).by_score()


def fuse(found: Candidates, query: Query, k: int | None) -> Candidates:
    """Score by the weighted sum of the signals, standardised over the candidates, and feedback."""
    if not len(found):
        return found
    found = found if k is None else _within_depth(found, max(k, LIST_DEPTH))
    signals, length = fusion.standardise(_signals(found)), found.length
    weights = fusion_weights(query, length)
    first = np.vecdot(signals, weights[:-1])
    signals = np.column_stack([signals, _feedback(found, first, 1 - length)])
    return replace(found, scores=np.vecdot(signals, weights), signals=signals).by_score()


def fusion_weights(query: Query, document_length: float) -> np.ndarray:
    """BM25 gains on the vectors only where a long query meets long documents."""
    return fusion.weights(query.length * document_length, query.trust)


def _feedback(found: Candidates, scores: np.ndarray, strength: float) -> np.ndarray:
    """One vector says little about a long document, so only short ones get feedback."""
    if not (strength and (encoded := found.encoded).any()):
        return np.zeros(len(found))
    likeness = np.full(len(found), np.nan)
    likeness[encoded] = feedback.rocchio(found[encoded].unit_vectors(), scores[encoded])
    return strength * pending.with_estimates(scores, likeness)


def _within_depth(found: Candidates, depth: int) -> Candidates:
    """Cut each list to what one index of all the documents would have brought."""
    if (found.listed.sum(axis=0) <= depth).all():
        return found
    listed = found.listed.copy()
    for column, scores in enumerate((*found.signals.T[:2], found.cosines)):
        rows = np.flatnonzero(listed[:, column])
        listed[rows[np.argsort(-scores[rows], kind="stable")[depth:]], column] = False
    return replace(found, listed=listed)[listed.any(axis=1) | (found.named > 0)]


def _signals(found: Candidates) -> fusion.Signals:
    signals = fusion.Signals(*found.signals.T)
    return pending.with_dense_estimates(signals, found.listed[:, 0] | found.listed[:, 1])
