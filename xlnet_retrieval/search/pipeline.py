"""The whole of a search, stage by stage. Each stage returns a new value."""

from dataclasses import replace
from typing import NamedTuple

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.records import Hit, RankerWeights
from xlnet_retrieval.search import cross_encoder
from xlnet_retrieval.search.candidates import Candidates, by_vector, by_words, fuse
from xlnet_retrieval.search.exact_matches import exact_first
from xlnet_retrieval.search.hits import confident
from xlnet_retrieval.search.passages.copies import Originals, naming_copies
from xlnet_retrieval.search.query import Query, Request
from xlnet_retrieval.search.rerank import rerank
from xlnet_retrieval.search.searcher import Searcher
from xlnet_retrieval.search.several import Name
from xlnet_retrieval.search.variety import parts_of, serving_each_part, varied
from xlnet_retrieval.storage.vectors.int8 import unit_vectors

# What turns a mode's document scores into logits, as passages' scores are.
_SHARPNESS = {"bm25": 1.5, "dense": 30.0, "hybrid": 3.0, "knrm": 1.0}
_JUDGED_PASSAGES = 3  # of a document, at least


class Ranking(NamedTuple):
    """Every candidate, best first. `explain` and training read it too."""

    request: Request
    ranked: Candidates

    @property
    def sharpness(self) -> float:
        mode = self.request.options.mode
        return _SHARPNESS["hybrid" if mode == "knrm" and not self.ranked.features.size else mode]


def search(
    searcher: Searcher, query: Query, options: SearchOptions, ranker: RankerWeights | None
) -> list[Hit]:
    """Answer one query: rank the documents, then choose their passages."""
    wider = _with_room_to_choose(options)
    hits = hits_of(searcher, rank(searcher, query, wider, ranker), ranker)
    if options.reranker is not None:
        device = str(searcher.engine.device) if searcher.engine else "cpu"
        hits = cross_encoder.reranked(options.reranker, query.text, hits, device)[: options.k]
    if options.min_confidence is not None:
        hits = confident(hits, options.min_confidence)
    if wider is not options and options.unit == "document":
        hits = [replace(hit, passages=hit.passages[: options.passages]) for hit in hits]
    if query.corrections:
        return [replace(hit, corrections=query.corrections) for hit in hits]
    return hits


def _with_room_to_choose(options: SearchOptions) -> SearchOptions:
    """Ask for the hits and passages that a reranker or `min_confidence` will choose among."""
    if options.reranker is not None:
        options = replace(options, k=options.k and max(options.k, cross_encoder.DEPTH))
    elif options.min_confidence is None:
        return options
    return replace(options, passages=max(options.passages, _JUDGED_PASSAGES))


def hits_of(searcher: Searcher, ranking: Ranking, ranker: RankerWeights | None) -> list[Hit]:
    """Choose the passages of the best candidates. Each part of a question gets its best one."""
    hits, query, options = (
        _chosen(searcher, ranking),
        ranking.request.query,
        ranking.request.options,
    )
    engine = searcher.engine if options.unit == "passage" and ranking.request.is_semantic else None
    if not (engine and (parts := parts_of(query.text))):
        return hits
    answers = []
    for part, encoding in zip(parts, engine.encode_queries(parts), strict=True):
        asked = Query.read_by(engine, part, query.language, encoding)
        answers += _chosen(searcher, rank(searcher, asked, replace(options, k=1), ranker))
    originals = Originals(query, keep_duplicates=options.keep_duplicates)
    return serving_each_part(hits, answers, originals)[: options.k]


def _chosen(searcher: Searcher, ranking: Ranking) -> list[Hit]:
    request, ranked = ranking
    if request.has_pending and request.is_semantic and not ranked.listed[:, :2].any():
        # No document has a word of the query, and nothing else is known of a pending one.
        ranked = ranked[ranked.encoded | (ranked.named > 0)]
    ranked = ranked.near(request.options.min_similarity)
    return _hits(searcher, request, ranked, ranking.sharpness)


def _hits(
    searcher: Searcher, request: Request, ranked: Candidates, sharpness: float = 1.0
) -> list[Hit]:
    if request.options.unit == "passage":
        return varied(searcher.passages(request, ranked, sharpness), request.options.k)
    return naming_copies(searcher.hits(request, ranked, sharpness))


def rank(
    searcher: Searcher, query: Query, options: SearchOptions, ranker: RankerWeights | None
) -> Ranking:
    """Find candidates, fuse their signals, rerank the best and lift exact matches."""
    request = searcher.request(query, options)
    found = searcher.candidates(request)
    if options.mode == "dense":
        return Ranking(request, by_vector(found))
    ranked = by_words(found) if options.mode == "bm25" else fuse(found, query, options.k)
    if ranker and request.is_semantic:
        ranked = rerank(searcher, request, ranked, ranker)
    return Ranking(request, exact_first(request, ranked))


def listing(searcher: Searcher, options: SearchOptions) -> list[Hit]:
    """Every document that passes the filters, by the phrases' words and then by id.

    A hit shows the phrases, or else how the document begins.
    """
    query = Query(" ".join(options.phrase), searcher.language)
    request = searcher.request(query, replace(options, mode="bm25"), lists=True)
    return _hits(searcher, request, by_words(searcher.candidates(request)))


def similar(searcher: Searcher, id: str, name: Name, options: SearchOptions) -> list[Hit]:
    """The documents most like one document, each with its passages that are nearest to it."""
    shard, entry = searcher.find(id, name)
    if (stored := searcher.shards[shard].document_vector(entry)) is None:
        raise InputError(
            f"{entry.id!r} is not encoded yet, so nothing can be compared with it. Wait for "
            "xlnet-retrieve index to finish, or run it again",
            param="id",
        )
    (vector,) = unit_vectors([stored], len(stored))
    query, options = Query("", searcher.language), replace(options, mode="dense")
    request = searcher.request(query, options, example=vector)
    found = searcher.candidates(request)
    others = ~found.is_of(shard, entry)
    return _hits(searcher, request, found[others].near(options.min_similarity).by_score())
