"""Taking candidates from another system's run."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.evaluation.ids import encode_id, encode_query_id, match_ids
from xlnet_retrieval.evaluation.runs import load_run, ranking
from xlnet_retrieval.evaluation.tables import TableSource
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.records import Document, Hit

logger = logging.getLogger(__name__)

RUN_DEPTH = 100


def _place(run: TableSource) -> object:
    return run if isinstance(run, str | os.PathLike) else "the run"


def candidates_of(
    run: TableSource,
    index: Index,
    queries: Collection[str],
    depth: int,
    encoding: str | None = None,
) -> dict[str, list[str]]:
    """The run's best documents for each of `queries` that it has, under the index's ids."""
    table = load_run(run, encoding)
    respelled = match_ids(table, queries, encode_query_id)
    best = {respelled.get(query, query): ranking(row)[:depth] for query, row in table.items()}
    best = {query: best[query] for query in queries if query in best}
    if not best:
        raise InputError(f"{_place(run)} has none of the queries; their ids must match")
    named = {name for names in best.values() for name in names}
    held = index.shards.ids()
    ids = match_ids(named, held, encode_id)
    if absent := sorted(named - held - ids.keys()):
        message = (
            f"{_place(run)}: {len(absent):,} of its {len(named):,} candidates are not in the index "
            f"(such as {', '.join(map(repr, absent[:3]))})"
        )
        if len(absent) == len(named):
            raise InputError(f"{message}. Add them with: xlnet-retrieve index CORPUS --only RUN")
        logger.warning("%s. They keep their order below the others.", message)
    if left_out := len(queries) - len(best):
        logger.warning("%s lacks %d of the %d queries", _place(run), left_out, len(queries))
    return {query: [ids.get(name, name) for name in names] for query, names in best.items()}


def once_each(hits: Iterable[Hit]) -> list[Hit]:
    """Keep each id to the index of its best hit, since a run cannot tell indexes apart."""
    homes: dict[str, str | None] = {}
    return [hit for hit in hits if homes.setdefault(hit.id, hit.index) == hit.index]


def filled(index: Index, query: str, hits: list[Hit], k: int, **options: Any) -> list[Hit]:
    """Apply `once_each` to a search's best `k` hits, and search deeper if that leaves fewer."""
    if len(kept := once_each(hits)) < len(hits) == k:
        most = k * len(index.shards.names)
        return once_each(index.search(query, most, passages=0, **options))[:k]
    return kept


def rerank_candidates(
    index: Index, query: str, candidates: list[str], **options: Any
) -> list[tuple[str, float]]:
    """Put in order all of `candidates` that pass the filters.

    Those that the search does not return keep their order below, with those that the index lacks
    last.
    """
    most = len(candidates) * len(index.shards.names)
    hits = index.search(query, most, among=candidates, passages=0, **options)
    scores = {hit.id: hit.score for hit in once_each(hits)}
    lowest = min(scores.values(), default=0.0)
    rest = [name for name in candidates if name not in scores]
    near = (options.get("min_similarity"), options.get("min_confidence")) != (None, None)
    if rest and (near or options.get("where") or options.get("phrase")):
        asked, options = query if near else "", options | {"reranker": None}
        passing = {hit.id for hit in index.search(asked, None, among=rest, passages=0, **options)}
        rest = [name for name in rest if name in passing]
    rest.sort(key=lambda name: name not in index)
    return [*scores.items(), *((name, lowest - place) for place, name in enumerate(rest, 1))]


def only_in(
    run: TableSource,
    documents: Iterable[Document],
    depth: int | None = None,
    encoding: str | None = None,
) -> Iterator[Document]:
    """The documents that the run lists, within `depth` for some query."""
    wanted = {name for row in load_run(run, encoding).values() for name in ranking(row)[:depth]}
    if not wanted:
        raise InputError(f"{_place(run)} lists no documents")
    # A run that did not encode its ids has had a URL's own %20 decoded.
    encoded, unseen = {encode_id(name): name for name in wanted}, set(wanted)
    for document in documents:
        if names := wanted & {document.id, encode_id(document.id), encoded.get(document.id)}:
            unseen -= names
            yield document
    message = (
        f"{_place(run)}: {len(unseen):,} of its {len(wanted):,} documents are not in the corpus"
    )
    such_as = ", ".join(map(repr, sorted(unseen)[:3]))
    if unseen == wanted:
        raise InputError(f"{message} (such as {such_as}). Their ids must match.")
    if unseen:
        logger.warning("%s (such as %s)", message, such_as)
