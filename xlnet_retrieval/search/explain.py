"""Why a document got its score. B candidates, F signals, Q query tokens, T passage tokens."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xlnet_retrieval.errors import InputError, require_integer
from xlnet_retrieval.options import MAX_QUERY_LENGTH, RERANK_DEPTH
from xlnet_retrieval.ranking import fusion
from xlnet_retrieval.records import CODE_BITS, RankerWeights
from xlnet_retrieval.search.candidates import LIST_DEPTH, Candidate, Search
from xlnet_retrieval.search.request import Request
from xlnet_retrieval.search.selection import Selection, checked_text
from xlnet_retrieval.storage.filter_syntax import MAX_NESTING
from xlnet_retrieval.storage.lexical.analysis import words
from xlnet_retrieval.storage.lexical.bm25 import any_of
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.text import well_formed

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Engine
    from xlnet_retrieval.index.index import Index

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
    index: "Index",
    query: str,
    id: str,
    *,
    k: int = 10,
    where: str | None = None,
    phrase: str | Iterable[str] | None = None,
    mode: str = "knrm",
    passages: int = 3,
    rerank_depth: int = RERANK_DEPTH,
) -> Explanation:
    """Why `search` gives the document `id` its score. The options must be that search's.

    Which signals there are depends on the mode and the ranker.
    """
    require_integer("k", k, 1)
    request = Request(
        k=k,
        selection=Selection.of(where, phrase, MAX_QUERY_LENGTH, MAX_NESTING),
        mode=mode,
        passages=passages,
        context=0,
        min_similarity=None,
        rerank_depth=rerank_depth,
    )
    query = checked_text("query", query, MAX_QUERY_LENGTH)
    with index._searching(query, request.selection, dense=mode != "bm25") as search:
        entry = isinstance(id, str) and search.snapshot.entry_in_either_spelling(well_formed(id))
        if not entry:
            raise InputError(f"the index has no document {id!r}")
        find = {"bm25": search.bm25, "dense": search.dense}.get(mode, search.hybrid)
        ranked = find(max(k, LIST_DEPTH))
        if not (found := next((c for c in ranked if c.entry == entry), None)):
            raise InputError(f"this search does not reach {id!r}, so it has no score to explain")

        if mode == "bm25":
            table = _by_word(search, [c for at, c in enumerate(ranked) if at < k or c is found])
        elif mode == "dense":
            table = _by_vector(ranked)
        elif mode == "knrm" and (ranker := index._ranker(search.snapshot)):
            table = _reranked(search, ranked, found, ranker, rerank_depth, index._engine())
        else:
            table = _fused(search, ranked)
        added = table.added[[candidate.entry for candidate in table.candidates].index(entry)]
        typical = table.added[np.argsort(-table.added.sum(axis=1))[:k]].mean(axis=0)
        signals = list(map(Signal, table.names, added.tolist(), typical.tolist()))

        best = list(search.best_passages(found, passages, mode != "dense")) if passages else []
        if mode == "bm25" or not best:
            grids = _word_grids(search, entry, best)
        else:
            grids = _token_grids(search, entry, best, index._engine())
        return Explanation(entry.id, float(added.sum()), signals, grids)


def _by_word(search: Search, candidates: Sequence[Candidate]) -> _Table:
    numbers = [candidate.entry.number for candidate in candidates]
    counts = Counter(word.term for word in search._words)
    typed = {word.term: search._query[word.start : word.end] for word in reversed(search._words)}
    columns = []
    for term, count in counts.items():
        level = search._view.inverted.documents
        scores = level.best_by_document(any_of([term] * count), len(numbers), numbers)
        columns.append([scores.get(number, 0.0) for number in numbers])
    return _Table(candidates, [f"word:{typed[term]}" for term in counts], np.array(columns).T)


def _by_vector(candidates: Sequence[Candidate]) -> _Table:
    cosines = [candidate.cosines for candidate in candidates if candidate.cosines is not None]
    best = fusion.dense_score(cosines, np.zeros(len(cosines)))
    whole = np.array([candidate.score for candidate in candidates]) - best
    return _Table(candidates, ("best_passages", "whole_document"), np.stack([best, whole], axis=1))


def _fused(search: Search, candidates: Sequence[Candidate]) -> _Table:
    names = fusion.Signals._fields
    # A score is linear in its inputs, so scoring the identity gives their weights.
    weights = fusion.fuse(np.eye(len(names)), search.length)
    return _Table(candidates, names, np.stack([c.signals for c in candidates]) * weights)


def _reranked(
    search: Search,
    ranked: list[Candidate],
    found: Candidate,
    ranker: RankerWeights,
    depth: int,
    engine: "Engine",
) -> _Table:
    from xlnet_retrieval.ranking import knrm, plain

    top, rest = ranked[:depth], ranked[depth:]
    if any(candidate is found for candidate in rest):
        fused = _fused(search, rest)
        moved = search.rerank(list(map(replace, ranked)), ranker, depth, engine)[depth:]
        drop = [[after.score - before.score] for before, after in zip(rest, moved, strict=True)]
        return _Table(rest, (*fused.names, "not_reranked"), np.hstack([fused.added, drop]))
    features = search.ranker_inputs(top, ranker, engine)
    names = plain.FEATURES if ranker.is_plain else knrm.FEATURES
    return _Table(top, names, features * knrm.score(ranker, np.eye(len(names)), search.length))


def _word_grids(search: Search, entry: Entry, passages: list[int]) -> list[MatchGrid]:
    text, rows = search.snapshot.text(entry), search._words[:MOST_GRID_ROWS]
    grids = []
    for number in passages:
        ((start, end),) = search.snapshot.offsets([number])
        columns = words(text[start:end], search.snapshot.language())
        asked = _cut(search._query, (word[:2] for word in rows))
        said = _cut(text[start:end], (word[:2] for word in columns))
        matches = [[float(row.term == column.term) for column in columns] for row in rows]
        grids.append(MatchGrid(start, end, asked, said, matches))
    return grids


def _token_grids(
    search: Search, entry: Entry, passages: list[int], engine: "Engine"
) -> list[MatchGrid]:
    """From the stored codes, as the ranker saw them. Only the tokens' places are found again."""
    import torch

    from xlnet_retrieval.encoder.plan import passage_bounds
    from xlnet_retrieval.ranking.kernels import code_signs, match_matrix

    assert search._encoded is not None
    offsets, rows = search._encoded.offsets, _weighty_tokens(search)
    query = torch.from_numpy(search._encoded.tokens[rows])
    text = search.snapshot.text(entry)
    places = engine.tokenizer.encode(text).offsets
    bounds = passage_bounds(text, places, engine.bundle.walk.passage_length)
    grids = []
    for number in passages:
        ((start, end),), at = search.snapshot.offsets([number]), number - entry.first_passage
        said = _cut(text, places[bounds[at] : bounds[at + 1]]) if len(places) else []
        if at == 0:  # which was read with the title
            said = _cut(entry.title, engine.tokenizer.encode(entry.title).offsets) + said
        signs = code_signs(search.snapshot.codes([number])[0], CODE_BITS, query.device)
        matches = match_matrix(query, signs).double().round(decimals=4).tolist()  # (Q, T)
        grids.append(MatchGrid(start, end, _cut(search._query, offsets[rows]), said, matches))
    return grids


def _weighty_tokens(search: Search) -> np.ndarray:
    """The query's first tokens, less those of stop words, to which the ranker gives no weight."""
    assert search._encoded is not None
    starts, ends = search._encoded.offsets.T
    counted = np.zeros(len(starts), bool)
    for word in search._words[:MOST_GRID_ROWS]:
        counted |= (starts < word.end) & (ends > word.start)
    return np.flatnonzero(counted if counted.any() else ~counted)[:MOST_GRID_ROWS]


def _cut(text: str, spans: Iterable[Sequence[int]]) -> list[str]:
    return [text[start:end].strip() for start, end in spans]
