"""The whole of a search, stage by stage. Each stage returns a new value."""

from dataclasses import replace
from typing import NamedTuple

from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.records import Hit
from xlnet_retrieval.search.candidates import (
    Among,
    Candidate,
    every_document,
    find_candidates,
    fuse,
    list_depth,
    near,
    similar_to,
)
from xlnet_retrieval.search.exact_matches import exact_first
from xlnet_retrieval.search.hits import SHARPNESS, document_hits, passage_hits
from xlnet_retrieval.search.passages.chooser import PassageChooser
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.search.rerank import Ranker, rerank
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.storage.view import View


class Result(NamedTuple):
    """A search's hits, with the ranking that `explain` and training read."""

    ranked: list[Candidate]  # every candidate, best first
    hits: list[Hit]


def search(
    view: View, query: Query, options: SearchOptions, among: Among, ranker: Ranker | None
) -> Result:
    """Answer one query: find candidates, fuse, rerank, choose passages and make hits."""
    ranked = find_candidates(view, query, options, among)
    if options.mode in ("hybrid", "knrm"):
        ranked = fuse(ranked, query)
        if not query.trust:  # then passages too are chosen by their words
            ranked = [Candidate(c.entry, c.score, signals=c.signals) for c in ranked]
    if ranker and query.trust:
        ranked = rerank(view, query, ranked, ranker, options.rerank_depth)
    if options.mode != "dense":
        ranked = exact_first(view, query, ranked)
    kept = near(view, query, ranked, options.min_similarity)
    chooser = PassageChooser(view, query, options)
    if options.unit == "passage":
        mode = "hybrid" if options.mode == "knrm" and not ranker else options.mode
        return Result(ranked, passage_hits(chooser, kept, options.k, SHARPNESS[mode]))
    return Result(ranked, document_hits(chooser, kept, options))


def listing(view: View, options: SearchOptions, among: Among) -> list[Hit]:
    """Every document that passes the filters, by the phrases' words and then by id.

    A hit shows the phrases, or else how the document begins.
    """
    snapshot = view.snapshot
    query = Query(" ".join(options.phrase), snapshot.language())
    ranked = every_document(view, query, snapshot.matching(None) if among is None else among)
    chooser = PassageChooser(view, query, options)
    if options.unit == "passage":
        return passage_hits(chooser, ranked, options.k, SHARPNESS["bm25"])
    return document_hits(chooser, ranked, options)


def similar(
    view: View, entry: Entry, width: int, options: SearchOptions, among: Among
) -> list[Hit]:
    """The documents most like one document, each with its passages that are nearest to it."""
    ranked = similar_to(view, entry, width, 2 * list_depth(view, options.k), among)
    least = options.min_similarity
    kept = [c for c in ranked if least is None or c.cosines.max() >= least]
    chooser = PassageChooser(
        view, Query("", view.snapshot.language()), replace(options, mode="dense")
    )
    return document_hits(chooser, kept, options)
