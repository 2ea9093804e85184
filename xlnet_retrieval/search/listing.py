"""Hits without a query: the documents that pass a filter or hold a phrase."""

from xlnet_retrieval.records import Hit
from xlnet_retrieval.search.candidates import Search
from xlnet_retrieval.search.hits import hit_at
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.storage.view import View


def listing(
    view: View, selection: Selection, k: int | None, passages: int, context: int
) -> list[Hit]:
    """Ranked by the phrases' words, then by id. Hits show the phrases, or else how they begin."""
    snapshot, among, words = view.snapshot, selection.among(view), " ".join(selection.phrases)
    if among is None:
        among = snapshot.matching(None)
    search = Search(view, words, None, among)
    ranked = search.bm25(len(among))
    hits = []
    for found in (ranked + search.unmatched(ranked))[:k]:
        spans = [(*span, found.score) for span in selection.spans(snapshot, found.entry, passages)]
        hits.append(hit_at(snapshot, found.entry, found.score, spans, context, words, passages))
    return hits
