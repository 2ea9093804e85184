"""Searching for a batch of queries, which are encoded together and search the vectors together."""

from collections.abc import Sequence
from typing import NamedTuple

from xlnet_retrieval.index.shard_list import ShardList
from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.records import Hit
from xlnet_retrieval.search import pipeline
from xlnet_retrieval.search.hits import within_budget
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.search.searcher import Nearest, Searcher
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.storage.connections import ChangedError


class Prepared(NamedTuple):
    """The work on one batch that a GPU does, for a process that has none."""

    reading: tuple[str, str]  # the model's fingerprint and the language, as `queries` assume them
    queries: list[Query]
    nearest: list[Nearest]  # of each shard


def search(
    shards: ShardList,
    texts: Sequence[str],
    options: SearchOptions,
    selection: Selection,
    prepared: Prepared | None = None,
) -> list[list[Hit]]:
    """The hits of each query of one batch. A bad one is refused before a model is loaded."""
    texts = list(map(options.checked_query, texts))
    try:
        found = _search(shards, texts, options, selection, prepared)
    except ChangedError:  # by a writer that this reader could not lock out, or by `reencode`
        found = _search(shards, texts, options, selection, None)
    if options.budget is None:
        return found
    return [within_budget(hits, options.budget, shards.count_tokens) for hits in found]


def prepare(
    shards: ShardList, queries: Sequence[str], options: SearchOptions, selection: Selection
) -> Prepared | None:
    """Encode one batch and find its nearest documents, unless it needs no vectors."""
    worded = [text for text in map(options.checked_query, queries) if not options.lists(text)]
    if not (worded and options.needs_vectors):
        return None
    try:
        with shards.searching(worded, selection, dense=True) as (searcher, asked):
            return Prepared(_reading(searcher), asked, searcher.look_ahead(asked, options))
    except ChangedError:
        return None


def _search(
    shards: ShardList,
    texts: list[str],
    options: SearchOptions,
    selection: Selection,
    prepared: Prepared | None,
) -> list[list[Hit]]:
    worded = [text for text in texts if not options.lists(text)]
    dense = options.needs_vectors and bool(worded)
    with shards.searching([] if prepared else worded, selection, dense=dense) as (searcher, asked):
        if prepared:
            if prepared.reading != _reading(searcher):
                raise ChangedError("the index has another model or language now")
            asked = prepared.queries
            searcher.adopt(prepared.nearest)
        elif len(asked) > 1:
            searcher.look_ahead(asked, options)
        ranker = shards.ranker(searcher, options) if asked else None
        found = (pipeline.search(searcher, query, options, ranker) for query in asked)
        return [
            pipeline.listing(searcher, options) if options.lists(t) else next(found) for t in texts
        ]


def _reading(searcher: Searcher) -> tuple[str, str]:
    assert searcher.engine
    return searcher.engine.bundle.fingerprint, searcher.language
