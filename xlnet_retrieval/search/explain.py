"""Why a document got its score. B candidates, F signals, Q query tokens, T passage tokens."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xlnet_retrieval.errors import MissingDocumentError
from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.ranking import fusion, knrm, plain
from xlnet_retrieval.ranking.kernels import code_signs, match_matrix
from xlnet_retrieval.records import CODE_BITS, RankerWeights
from xlnet_retrieval.search.candidates import Candidate
from xlnet_retrieval.search.passages.chooser import PassageChooser
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.search.rerank import Ranker
from xlnet_retrieval.storage.lexical.analysis import words
from xlnet_retrieval.storage.snapshot import Entry, Snapshot
from xlnet_retrieval.storage.view import View

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Engine

MOST_GRID_ROWS = 64  # a query may be as long as a document


@dataclass(frozen=True)
class Signal:
    """What one signal added to a score, and what it adds on average to the search's hits."""

    name: str
    added: float
    typical: float


@dataclass(frozen=True)
class MatchGrid:
    """How the query matches the passage `text[start:end]`: a row of `matches` for each query token.

    A match is the ranker's estimate of a cosine. In mode bm25, tokens are words, and match 1 or 0.
    """

    start: int
    end: int
    query_tokens: list[str]
    passage_tokens: list[str]
    matches: list[list[float]]


@dataclass(frozen=True)
class Explanation:
    """The signals' `added` sum to `score`. `grids` holds the best passages, best first."""

    id: str
    score: float
    signals: list[Signal]
    grids: list[MatchGrid]


class _Table(NamedTuple):
    """What each signal added, for candidates that were scored in the same way."""

    candidates: Sequence[Candidate]
    names: Sequence[str]
    added: np.ndarray  # (B, F)


def explain(
    view: View,
    query: Query,
    ranked: Sequence[Candidate],
    entry: Entry,
    options: SearchOptions,
    ranker: Ranker | None,
    engine: "Engine | None",
) -> Explanation:
    """Split one document's score into signals, from the ranking that a search made."""
    if not (found := next((c for c in ranked if c.entry == entry), None)):
        raise MissingDocumentError(
            f"this search does not reach {entry.id!r}, so it has no score to explain", param="id"
        )
    if options.mode == "bm25":
        shown = [c for c in ranked[: options.k] if c is not found]
        table = _by_word(view, query, [*shown, found])
    elif options.mode == "dense":
        table = _by_vector(ranked)
    elif ranker and query.trust:
        table = _by_feature(query, ranked, found, ranker.weights)
    else:
        table = _by_signal(query, ranked)
    if any(lifts := [candidate.lift for candidate in table.candidates]):
        names, columns = (*table.names, "exact_match"), np.column_stack([table.added, lifts])
        table = _Table(table.candidates, names, columns)
    added = table.added[[candidate.entry for candidate in table.candidates].index(entry)]
    typical = table.added[np.argsort(-table.added.sum(axis=1))[: options.k]].mean(axis=0)
    signals = list(map(Signal, table.names, added.tolist(), typical.tolist()))

    best = _best_passages(view, query, ranked, found, options)
    if engine and best and (query.trust or options.mode == "dense"):
        grids = _token_grids(view.snapshot, query, entry, best, engine)
    else:
        grids = _word_grids(view.snapshot, query, entry, best)
    return Explanation(entry.id, float(added.sum()), signals, grids)


def _best_passages(
    view: View, query: Query, ranked: Sequence[Candidate], found: Candidate, options: SearchOptions
) -> list[int]:
    """The numbers of the stored passages from which the hit's excerpts grew, best first."""
    rank = next(rank for rank, candidate in enumerate(ranked) if candidate is found)
    places = PassageChooser(view, query, options).best_places(found, rank, options.passages)
    return [found.entry.first_passage + place for place in places]


def _by_word(view: View, query: Query, candidates: Sequence[Candidate]) -> _Table:
    numbers = [candidate.entry.number for candidate in candidates]
    typed = {word.term: query.text[word.start : word.end] for word in reversed(query.words)}
    columns = []
    for term in query.terms:
        level = view.inverted.documents
        scores = level.best_by_document([term], len(numbers), numbers)
        columns.append([scores.get(number, 0.0) for number in numbers])
    return _Table(
        candidates, [f"word:{typed[term.text]}" for term in query.terms], np.array(columns).T
    )


def _by_vector(candidates: Sequence[Candidate]) -> _Table:
    best = fusion.dense_score([c.cosines for c in candidates], np.zeros(len(candidates)))
    whole = np.array([candidate.score for candidate in candidates]) - best
    return _Table(candidates, ("best_passages", "whole_document"), np.stack([best, whole], axis=1))


def _by_signal(query: Query, candidates: Sequence[Candidate]) -> _Table:
    names = fusion.Signals._fields
    # A score is linear in its inputs, so scoring the identity gives their weights.
    weights = fusion.fuse(np.eye(len(names)), query.length, query.trust)
    return _Table(candidates, names, np.stack([c.signals for c in candidates]) * weights)


def _by_feature(
    query: Query, ranked: Sequence[Candidate], found: Candidate, weights: RankerWeights
) -> _Table:
    if not len(found.features):
        rest = [candidate for candidate in ranked if not len(candidate.features)]
        fused = _by_signal(query, rest)
        drop = np.array([c.score - c.lift for c in rest]) - fused.added.sum(axis=1)
        return _Table(rest, (*fused.names, "not_reranked"), np.column_stack([fused.added, drop]))
    top = [candidate for candidate in ranked if len(candidate.features)]
    names = plain.FEATURES if weights.is_plain else knrm.FEATURES
    each = knrm.score(fusion.trusted(weights, query.trust), np.eye(len(names)), query.length)
    return _Table(top, names, np.stack([candidate.features for candidate in top]) * each)


def _word_grids(
    snapshot: Snapshot, query: Query, entry: Entry, passages: Iterable[int]
) -> list[MatchGrid]:
    text, rows = snapshot.text(entry), query.words[:MOST_GRID_ROWS]
    grids = []
    for number in passages:
        ((start, end),) = snapshot.offsets([number])
        columns = words(text[start:end], query.language)
        asked = _cut(query.text, (word[:2] for word in rows))
        said = _cut(text[start:end], (word[:2] for word in columns))
        matches = [[float(row.term == column.term) for column in columns] for row in rows]
        grids.append(MatchGrid(start, end, asked, said, matches))
    return grids


def _token_grids(
    snapshot: Snapshot, query: Query, entry: Entry, passages: Iterable[int], engine: "Engine"
) -> list[MatchGrid]:
    """Grids from the stored codes, as the ranker saw them. Only the tokens are cut again."""
    offsets, rows = query.encoded.offsets, _weighted_tokens(query)
    tokens = query.encoded.tokens[rows]
    document = snapshot.document(entry)
    plan = engine.plan(document)
    grids = []
    for number in passages:
        ((start, end),), at = snapshot.offsets([number]), number - entry.first_passage
        first, last = max(plan.bounds[at], plan.title_tokens), plan.bounds[at + 1]
        said = _cut(document.text, plan.token_offsets[first:last])
        if at == 0:  # which was read with the title
            said = _cut(entry.title, engine.tokenizer.encode(entry.title).offsets) + said
        signs = code_signs(snapshot.codes([number])[0], CODE_BITS)
        matches = match_matrix(tokens, signs).astype(float).round(4).tolist()  # (Q, T)
        grids.append(MatchGrid(start, end, _cut(query.text, offsets[rows]), said, matches))
    return grids


def _weighted_tokens(query: Query) -> np.ndarray:
    """The query's first tokens, less those of stop words, to which the ranker gives no weight."""
    starts, ends = query.encoded.offsets.T
    counted = np.zeros(len(starts), bool)
    for word in query.words[:MOST_GRID_ROWS]:
        counted |= (starts < word.end) & (ends > word.start)
    return np.flatnonzero(counted if counted.any() else ~counted)[:MOST_GRID_ROWS]


def _cut(text: str, spans: Iterable[Sequence[int]]) -> list[str]:
    return [text[start:end].strip() for start, end in spans]
