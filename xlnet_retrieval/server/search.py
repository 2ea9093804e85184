"""The routes that search, find similar documents and explain a hit."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from xlnet_retrieval.index.index import Index
from xlnet_retrieval.index.search_workers import SearchWorkers
from xlnet_retrieval.options import OPTIONS, SearchOptions
from xlnet_retrieval.records import Hit
from xlnet_retrieval.search import cross_encoder
from xlnet_retrieval.search.candidates import LIST_DEPTH
from xlnet_retrieval.search.explain import Explanation
from xlnet_retrieval.search.hits import seems_unanswered
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.server import reading
from xlnet_retrieval.server.batcher import Batcher
from xlnet_retrieval.server.errors import Refusal
from xlnet_retrieval.server.marks import ScoredSpan, marked
from xlnet_retrieval.server.schemas import (
    Body,
    Elements,
    Id,
    IndexName,
    Phrases,
    Span,
    Text,
    Words,
    answer,
)
from xlnet_retrieval.server.settings import ServerSettings

MAX_PASSAGES, MAX_CONTEXT = 100, 100_000
_QUICK_CHARACTERS = 2_000
_QUERIES = ["why did the ferry lose power"]


def _option(name: str, more: str = "", **settings: Any) -> Any:
    """Make a request's field from one of `SearchOptions`, with its default, range and help."""
    option = OPTIONS[name]
    description = f"{option.metadata['help']} {more}".strip()
    ours = {"default": option.default, "ge": option.metadata["least"], "description": description}
    return Field(**ours | settings)


class _FilterFields(Body):
    k: int = _option("k", "At most the server's max_k.")
    where: str | None = _option("where", examples=["year >= 2020"])
    phrase: Phrases = _option("phrase", default=[])
    among: list[str] | None = _option("among")
    passages: int = _option("passages", le=MAX_PASSAGES)
    min_similarity: float | None = _option("min_similarity", ge=-1, le=1)


class _DisplayFields(_FilterFields):
    context: int = _option("context", le=MAX_CONTEXT)
    marks: bool = Field(False, description="Add what a page needs to highlight each hit")


class _RankingFields(Body):
    mode: Literal["bm25", "dense", "hybrid", "knrm"] = _option("mode")
    rerank_depth: int = _option("rerank_depth", "At most the server's max_k.")


class SearchRequest(_RankingFields, _DisplayFields):
    query: Text = Field(
        "", description="May be left out with a filter or a phrase", examples=_QUERIES
    )
    unit: Literal["document", "passage"] = _option("unit")
    budget: int | None = _option("budget")
    min_confidence: float | None = _option("min_confidence", ge=0, le=1)
    keep_duplicates: bool = _option("keep_duplicates")
    reranker: str | None = _option("reranker", "The server's own, which null turns off.")


class SimilarRequest(_DisplayFields):
    id: Id
    index: IndexName = None


class ExplainRequest(_RankingFields, _FilterFields):
    query: Words = Field(examples=_QUERIES)
    id: Id
    index: IndexName = None
    start: int | None = Field(None, ge=0, description="Explain the passage hit that starts here")


class Marks(BaseModel):
    length: int = Field(description="Of the document's text")
    places: list[ScoredSpan] = Field(
        description="The passages that hold the phrases, or else the words"
    )
    title: list[Span] = Field(description="The query's words in the title")
    passages: list[list[Span]] = Field(description="The query's words in each passage's text")
    version: str = Field("", description="Of the text that the offsets count")
    pending: bool = Field(False, description="Whether the document awaits encoding")
    words: dict[str, bool] = Field({}, description="Whether it has each of the query's first words")
    file: str | None = Field(None, description="The name of what /documents/file gives, if any")
    elements: list[Elements] = Field([], description="Each passage, as /documents/part gives text")


@dataclass(frozen=True)
class MarkedHit(Hit):
    """A hit, with its `marks` if they were asked for."""

    marks: Marks | None = None


class Hits(BaseModel):
    hits: list[MarkedHit]
    unanswered: bool = Field(False, description="Whether even the best passage seems no answer")


def routes(index: Index, settings: ServerSettings) -> APIRouter:
    if settings.reranker is not None:
        cross_encoder.load(settings.reranker)  # a wrong name is refused now, not at each search
    workers = SearchWorkers(index.shards, settings.workers)

    @asynccontextmanager
    async def lifespan(_app: object) -> AsyncIterator[None]:
        with closing(workers):
            yield

    router = APIRouter(lifespan=lifespan)

    def search_together(
        options: tuple[tuple[str, Any], ...], queries: list[str]
    ) -> list[list[Hit]]:
        checked = SearchOptions(**dict(options))
        here = partial(index.search_many, queries, **dict(options))
        return workers.search(queries, checked, Selection.of(checked), here)

    batcher = Batcher(search_together, workers.threads)

    def options_of(body: _FilterFields, *without: str) -> dict[str, Any]:
        options = {name: value for name, value in body if name not in without}
        for name in {"k", "rerank_depth"} & body.model_fields_set:
            if options[name] > settings.max_k:
                raise Refusal(400, name, f"the limit is {settings.max_k:,} (--max-k)")
        among = None if body.among is None else tuple(body.among)  # a batch's key is hashed
        return options | {
            "k": min(body.k, settings.max_k),
            "phrase": tuple(body.phrase),
            "among": among,
        }

    def shown(hits: list[Hit], body: _DisplayFields, query: str = "") -> Response:
        found = marked(index, query, body.phrase, hits) if body.marks else hits
        return answer({"hits": found} | ({"unanswered": True} if seems_unanswered(hits) else {}))

    @router.post("/search", response_model=Hits)
    async def search(body: SearchRequest) -> Response:
        """The best documents for a query, best first, as `Index.search` gives them."""
        if "reranker" not in body.model_fields_set:
            body = body.model_copy(update={"reranker": settings.reranker})
        elif body.reranker not in (None, settings.reranker):
            raise Refusal(400, "reranker", "a request can use only that of serve --reranker")
        if not body.query.strip():
            least = (body.min_similarity, body.min_confidence)
            if not (body.phrase or body.where) or least != (None, None):
                raise Refusal(400, "query", "it is empty; give some words to search for")
            if not body.phrase:
                asked = options_of(body, "query", "marks")
                return await run_in_threadpool(lambda: shown(_passing(index, **asked), body))
        options = tuple(options_of(body, "query", "marks").items())
        size = body.context + sum(
            map(len, (body.query, body.where or "", *body.phrase, *(body.among or ())))
        )
        slow = size > _QUICK_CHARACTERS or max(body.k, body.rerank_depth) > LIST_DEPTH
        hits = await batcher.submit(options, body.query, slow=slow)
        if body.marks or slow:
            return await run_in_threadpool(shown, hits, body, body.query)
        return shown(hits, body)

    @router.post("/similar", response_model=Hits)
    def similar(body: SimilarRequest) -> Response:
        """The other documents most like the one with this id."""
        return shown(index.similar(**options_of(body, "marks")), body)

    @router.post("/explain", response_model=Explanation, name="explain")
    def explain_hit(body: ExplainRequest) -> Response:
        """What each signal added to a hit's score, and how its passages match the query."""
        return answer(index.explain(**options_of(body)))

    return router


def _passing(index: Index, k: int, unit: str, **options: Any) -> list[Hit]:
    """List the first `k` documents that pass a filter, by id, with their opening passages."""
    selection = Selection.of(SearchOptions.of(options))
    each = index.shards.apply(lambda shard: reading.first_ids(shard, selection, k))
    options |= {"among": sorted(chain.from_iterable(each))[:k]}
    if unit == "document":
        return index.search(k=None, **options)[:k]
    options["passages"] = 1
    return [hit for hit in index.search(k=None, **options) if hit.passages][:k]
