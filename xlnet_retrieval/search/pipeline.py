"""The whole of a search, stage by stage. Each stage returns a new value."""

from dataclasses import replace
from typing import NamedTuple

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.records import Hit
from xlnet_retrieval.search.candidates import Candidates, by_vector, by_words, fuse
from xlnet_retrieval.search.exact_matches import exact_first
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.search.request import Request
from xlnet_retrieval.search.rerank import Ranker, rerank
from xlnet_retrieval.search.shards import Name, Shards
from xlnet_retrieval.storage.vectors.int8 import unit_vectors

# What turns a mode's document scores into logits, as passages' scores are.
_SHARPNESS = {"bm25": 1.0, "dense": 30.0, "hybrid": 3.0, "knrm": 1.0}


class Ranking(NamedTuple):
    """Every candidate, best first. `explain` and training read it too."""

    request: Request
    ranked: Candidates

    @property
    def sharpness(self) -> float:
        mode = self.request.options.mode
        return _SHARPNESS["hybrid" if mode == "knrm" and not self.ranked.features.size else mode]


def search(
    shards: Shards, query: Query, options: SearchOptions, ranker: Ranker | None
) -> list[Hit]:
    """Answer one query: rank the documents, then choose their passages."""
    return hits_of(shards, rank(shards, query, options, ranker))


def hits_of(shards: Shards, ranking: Ranking) -> list[Hit]:
    """Choose the passages of the best candidates."""
    request, ranked = ranking
    if request.has_pending and request.by_meaning and not ranked.listed[:, :2].any():
        # No document has a word of the query, and nothing else is known of a pending one.
        ranked = ranked[ranked.encoded | (ranked.named > 0)]
    return shards.hits(request, ranked.near(request.options.min_similarity), ranking.sharpness)


def rank(shards: Shards, query: Query, options: SearchOptions, ranker: Ranker | None) -> Ranking:
    """Find candidates, fuse their signals, rerank the best and lift exact matches."""
    request = shards.request(query, options)
    found = shards.candidates(request)
    if options.mode == "dense":
        return Ranking(request, by_vector(found))
    ranked = by_words(found) if options.mode == "bm25" else fuse(found, query, options.k)
    if ranker and request.by_meaning:
        ranked = rerank(shards, request, ranked, ranker)
    return Ranking(request, exact_first(request, ranked))


def listing(shards: Shards, options: SearchOptions) -> list[Hit]:
    """Every document that passes the filters, by the phrases' words and then by id.

    A hit shows the phrases, or else how the document begins.
    """
    query = Query(" ".join(options.phrase), shards.language)
    request = shards.request(query, replace(options, mode="bm25"), lists=True)
    return shards.hits(request, by_words(shards.candidates(request)))


def similar(shards: Shards, id: str, name: Name, options: SearchOptions) -> list[Hit]:
    """The documents most like one document, each with its passages that are nearest to it."""
    shard, entry = shards.find(id, name)
    if (stored := shards.document_vector(shard, entry)) is None:
        raise InputError(
            f"{entry.id!r} is not encoded yet, so nothing can be compared with it. Wait for "
            "xlnet-retrieve index to finish, or run it again",
            param="id",
        )
    (vector,) = unit_vectors([stored], len(stored))
    query, options = Query("", shards.language), replace(options, mode="dense")
    request = shards.request(query, options, example=vector)
    found = shards.candidates(request)
    others = ~found.is_of(shard, entry)
    return shards.hits(request, found[others].near(options.min_similarity).by_score())
