"""Why a document got its score. B candidates, F signals, Q query tokens, T passage tokens."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xlnet_retrieval.errors import MissingDocumentError
from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.ranking import fusion, knrm, plain
from xlnet_retrieval.ranking.token_matches import match_matrix
from xlnet_retrieval.records import Document, Hit, Passage, RankerWeights
from xlnet_retrieval.search import pipeline
from xlnet_retrieval.search.candidates import Candidates, fusion_weights
from xlnet_retrieval.search.query import Query, Request
from xlnet_retrieval.search.searcher import Searcher, StoredPassage
from xlnet_retrieval.search.several import Name
from xlnet_retrieval.storage.lexical.analysis import chunk_words, form_words, words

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
    """The signals' `added` sum to `score`. `grids` holds the best passages, best first.

    In mode bm25, `uses` counts each word of the query in the title and text, which have `length`
    indexed words.
    """

    id: str
    score: float
    signals: list[Signal]
    grids: list[MatchGrid]
    uses: dict[str, int] = field(default_factory=dict)
    length: int | None = None


class _Addends(NamedTuple):
    """What each signal added, for candidates that were scored in the same way."""

    ranks: np.ndarray  # (B,) from 0
    names: Sequence[str]
    added: np.ndarray  # (B, F)


def explain(
    searcher: Searcher,
    query: Query,
    id: str,
    name: Name,
    options: SearchOptions,
    ranker: RankerWeights | None,
    start: int | None = None,
) -> Explanation:
    """Search again, and split a document's score, or its passage's at `start`, into signals."""
    shard, entry = searcher.find(id, name)
    options = options if start is None else replace(options, unit="passage")
    request, ranked = ranking = pipeline.rank(searcher, query, options, ranker)
    found = ranked.is_of(shard, entry)
    if not found.any():
        raise MissingDocumentError(
            f"this search does not reach {entry.id!r}, so it has no score to explain", param="id"
        )
    rank, holder = int(found.argmax()), searcher.shards[shard]
    table = _table(searcher, request, ranked, rank, ranker)
    if (lifts := ranked.lifts[table.ranks]).any():
        names, columns = (*table.names, "exact_match"), np.column_stack([table.added, lifts])
        table = _Addends(table.ranks, names, columns)
    if start is None:
        (added,) = table.added[table.ranks == rank]
        typical = table.added[np.argsort(-table.added.sum(axis=1))[: options.k]].mean(axis=0)
        best = holder.stored_passages(request, entry, rank)
    else:
        table, passages = _by_passage(searcher, ranking, table, ranker)
        rows = np.flatnonzero((table.ranks == rank) & [p.start == start for p in passages])
        if not len(rows):
            cause = f"this search finds no passage of {entry.id!r} that starts at {start}"
            raise MissingDocumentError(cause, param="start")
        added, typical, end = table.added[rows[0]], table.added.mean(axis=0), passages[rows[0]].end
        # The passage is among its document's best k.
        deep = replace(request, options=replace(options, passages=options.k or entry.passages))
        stored = holder.stored_passages(deep, entry, rank) if options.passages else []
        best = [p for p in stored if p.start < end and start < p.end][: options.passages]
    signals = list(map(Signal, table.names, added.tolist(), typical.tolist()))

    document = holder.document(entry)
    if searcher.engine and best and request.is_semantic and ranked.encoded[rank]:
        grids = _token_grids(query, document, best, searcher.engine)
    else:
        grids = _word_grids(query, document.text, best)
    counts = _word_counts(query, document) if options.mode == "bm25" else ()
    return Explanation(entry.id, float(added.sum()), signals, grids, *counts)


def _by_passage(
    searcher: Searcher, ranking: pipeline.Ranking, documents: _Addends, ranker: RankerWeights | None
) -> tuple[_Addends, list[Passage]]:
    """Make a row for each passage hit of these documents, with a signal for the passage itself."""

    @cache
    def rows_of(id: str, name: Name) -> np.ndarray:
        return np.flatnonzero(ranking.ranked.is_of(*searcher.find(id, name))[documents.ranks])

    hits = [
        hit
        for hit in pipeline.hits_of(searcher, ranking, ranker)
        if len(rows_of(hit.id, hit.index))
    ]
    rows = [rows_of(hit.id, hit.index)[0] for hit in hits]
    added = ranking.sharpness * documents.added[rows]
    scores = np.array([hit.score for hit in hits])
    # A passage that answers a part of the question may have no score for the whole.
    unmoved = {_place(c.hit): c.hit.score for c in searcher.passages(*ranking, ranking.sharpness)}
    before = np.array([unmoved.get(_place(hit), np.nan) for hit in hits])
    before = np.where(np.isnan(before), np.minimum(scores, added.sum(axis=1)), before)
    own = {"variety": scores - before} if (scores != before).any() else {}
    own["passage"] = before - added.sum(axis=1)
    names, columns = (*documents.names, *own), np.column_stack([added, *own.values()])
    return _Addends(documents.ranks[rows], names, columns), [hit.passages[0] for hit in hits]


def _place(hit: Hit) -> tuple[str, Name, int]:
    return hit.id, hit.index, hit.passages[0].start


def _word_counts(query: Query, document: Document) -> tuple[dict[str, int], int]:
    """Count the uses of each of the query's words in a document, and all of its indexed words."""
    counts = Counter[str]()
    for chunk, repeats in Counter(f"{document.title} {document.text}".split()).items():
        for word in chunk_words(chunk, query.language):
            counts[word.term] += repeats
    for text in (document.title, document.text):
        counts.update(word.term for word in form_words(text, query.language))
    typed = _as_typed(query)
    return {typed[term.text]: counts[term.text] for term in query.terms}, counts.total()


def _as_typed(query: Query) -> dict[str, str]:
    """Map each term to its first spelling in the query."""
    return {word.term: query.text[word.start : word.end] for word in reversed(query.words)}


def _table(
    searcher: Searcher,
    request: Request,
    ranked: Candidates,
    rank: int,
    ranker: RankerWeights | None,
) -> _Addends:
    """The table of the candidates that were scored as the one at `rank` was."""
    query, options = request.query, request.options
    if options.mode == "bm25":
        depth = options.k if options.unit == "document" else None
        return _by_word(searcher, request, ranked, np.union1d(range(len(ranked))[:depth], rank))
    if not ranked.encoded[rank]:
        return _by_words_alone(query, ranked, options.mode)
    if options.mode == "dense":
        return _by_vector(ranked)
    if not (ranker and ranked.features.size):
        return _by_signal(query, ranked, np.flatnonzero(ranked.encoded))
    reranked = ~np.isnan(ranked.features[:, 0])
    if reranked[rank]:
        return _by_feature(query, ranked, np.flatnonzero(reranked), ranker)
    fused = _by_signal(query, ranked, np.flatnonzero(ranked.encoded & ~reranked))
    return _with_remainder(fused, ranked, "not_reranked")


def _by_word(
    searcher: Searcher, request: Request, ranked: Candidates, ranks: np.ndarray
) -> _Addends:
    typed = _as_typed(request.query)
    names = [f"word:{typed[term.text]}" for term in request.query.terms]
    entries = ranked.entries[ranks]
    parts, order = searcher.ask_about(
        ranked[ranks], lambda shard, rows: shard.word_scores(request, entries[rows].tolist())
    )
    return _Addends(ranks, names, np.concatenate(parts)[order])


def _by_words_alone(query: Query, ranked: Candidates, mode: str) -> _Addends:
    """For pending documents: their BM25, and all that was estimated from it."""
    ranks, known = np.flatnonzero(~ranked.encoded), 0 if mode == "dense" else 2
    added = ranked.signals[ranks, :known] * fusion_weights(query, ranked.length)[:known]
    return _with_remainder(_Addends(ranks, fusion.FUSED[:known], added), ranked, "not_encoded")


def _by_vector(ranked: Candidates) -> _Addends:
    ranks = np.flatnonzero(ranked.encoded)
    whole = fusion.WHOLE_DOCUMENT_WEIGHT * ranked.whole_cosines[ranks]
    added = np.column_stack([ranked.scores[ranks] - whole, whole])
    return _Addends(ranks, ("best_passages", "whole_document"), added)


def _by_signal(query: Query, ranked: Candidates, ranks: np.ndarray) -> _Addends:
    return _Addends(
        ranks, fusion.FUSED, ranked.signals[ranks] * fusion_weights(query, ranked.length)
    )


def _by_feature(
    query: Query, ranked: Candidates, ranks: np.ndarray, weights: RankerWeights
) -> _Addends:
    names = plain.FEATURES if weights.is_plain else knrm.FEATURES
    # A score is linear in its inputs, so scoring the identity gives their weights.
    each = knrm.score(fusion.trusted(weights, query.trust), np.eye(len(names)), query.length)
    return _Addends(ranks, names, ranked.features[ranks] * each)


def _with_remainder(table: _Addends, ranked: Candidates, name: str) -> _Addends:
    """Add a signal for the part of each score that the table leaves unexplained."""
    left = (ranked.scores - ranked.lifts)[table.ranks] - table.added.sum(axis=1)
    return _Addends(table.ranks, (*table.names, name), np.column_stack([table.added, left]))


def _word_grids(query: Query, text: str, passages: Iterable[StoredPassage]) -> list[MatchGrid]:
    rows, grids = query.words[:MOST_GRID_ROWS], []
    for _, start, end, _ in passages:
        columns = words(text[start:end], query.language)
        asked = _cut(query.text, (word[:2] for word in rows))
        said = _cut(text[start:end], (word[:2] for word in columns))
        matches = [[float(row.term == column.term) for column in columns] for row in rows]
        grids.append(MatchGrid(start, end, asked, said, matches))
    return grids


def _token_grids(
    query: Query, document: Document, passages: Iterable[StoredPassage], engine: "Engine"
) -> list[MatchGrid]:
    """Grids from the stored codes, as the ranker saw them. Only the tokens are cut again."""
    offsets, rows = query.encoded.offsets, _weighted_tokens(query)
    tokens = query.encoded.tokens[rows]
    plan = engine.plan(document)
    grids = []
    for at, start, end, codes in passages:
        first, last = max(plan.bounds[at], plan.title_tokens), plan.bounds[at + 1]
        said = _cut(document.text, plan.token_offsets[first:last])
        if at == 0:  # which was read with the title
            said = _cut(document.title, engine.tokenizer.encode(document.title).offsets) + said
        matches = match_matrix(tokens, codes)  # (Q, T)
        asked = _cut(query.text, offsets[rows])
        grids.append(MatchGrid(start, end, asked, said, matches.astype(float).round(4).tolist()))
    return grids


def _weighted_tokens(query: Query) -> np.ndarray:
    """The query's first tokens, less those of stop words, to which the ranker gives no weight."""
    counted = np.zeros(len(query.encoded.offsets), bool)
    for first, last in query.word_tokens[:MOST_GRID_ROWS]:
        counted[first:last] = True
    return np.flatnonzero(counted if counted.any() else ~counted)[:MOST_GRID_ROWS]


def _cut(text: str, spans: Iterable[Sequence[int]]) -> list[str]:
    return [text[start:end].strip() for start, end in spans]
