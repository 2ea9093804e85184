"""The routes that search, find similar documents and explain a hit."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from xlnet_retrieval.errors import MissingDocumentError
from xlnet_retrieval.index.index import Index, core_of
from xlnet_retrieval.options import MAX_QUERY_LENGTH, OPTIONS
from xlnet_retrieval.records import Hit, Passage
from xlnet_retrieval.search.candidates import LIST_DEPTH
from xlnet_retrieval.search.explain import Explanation
from xlnet_retrieval.search.locations import Locations, Place, locate
from xlnet_retrieval.server.batcher import Batcher
from xlnet_retrieval.server.documents import absent
from xlnet_retrieval.server.errors import Refusal
from xlnet_retrieval.server.schemas import Body, Id, Span, answer
from xlnet_retrieval.server.settings import ServerSettings
from xlnet_retrieval.server.workers import SearchWorkers
from xlnet_retrieval.text import composed

MAX_PASSAGES, MAX_CONTEXT, MAX_PHRASES = 100, 100_000, 20
_QUICK_CHARACTERS = 2_000
_MARKED_CHARACTERS = 1_000  # of the query: a longer one would mark nearly every word
_QUERIES = ["why did the ferry lose power"]


def _option(name: str, more: str = "", **settings: Any) -> Any:
    """The body's field for a field of `SearchOptions`, with its default, range and help."""
    option = OPTIONS[name]
    description = f"{option.metadata['help']} {more}".strip()
    ours = {"default": option.default, "ge": option.metadata["least"], "description": description}
    return Field(**ours | settings)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; give some words")
    return text


def _listed(given: Any) -> Any:
    return [] if given is None else [given] if isinstance(given, str) else given


Text = Annotated[str, Field(max_length=MAX_QUERY_LENGTH)]
Words = Annotated[Text, AfterValidator(_not_blank)]
Phrases = Annotated[list[Words], Field(max_length=MAX_PHRASES)]


class _Selecting(Body):
    k: int = _option("k", "At most the server's max_k.")
    where: str | None = _option("where", examples=["year >= 2020"])
    phrase: Annotated[
        Phrases, BeforeValidator(_listed, json_schema_input_type=Words | Phrases | None)
    ] = _option("phrase", default=[])
    among: list[str] | None = _option("among")
    passages: int = _option("passages", le=MAX_PASSAGES)


class _Showing(_Selecting):
    context: int = _option("context", le=MAX_CONTEXT)
    min_similarity: float | None = _option("min_similarity", ge=-1, le=1)
    marks: bool = Field(False, description="Add what a page needs to highlight each hit")


class _Ranking(Body):
    mode: Literal["bm25", "dense", "hybrid", "knrm"] = _option("mode")
    rerank_depth: int = _option("rerank_depth", "At most the server's max_k.")


class Query(_Ranking, _Showing):
    query: Text = Field("", description="May be left out with a phrase", examples=_QUERIES)
    unit: Literal["document", "passage"] = _option("unit")
    budget: int | None = _option("budget")


class Likeness(_Showing):
    id: Id


class Question(_Ranking, _Selecting):
    query: Words = Field(examples=_QUERIES)
    id: Id


class Marks(BaseModel):
    length: int = Field(description="Of the document's text")
    places: list[Place] = Field(description="The passages that hold the query's words")
    title: list[Span] = Field(description="The query's words in the title")
    passages: list[list[Span]] = Field(description="The query's words in each passage's text")


class Found(BaseModel):
    id: str
    score: float
    title: str
    metadata: dict[str, Any]
    passages: list[Passage]
    source: str | None
    marks: Marks | None = None


class Hits(BaseModel):
    hits: list[Found]


def routes(index: Index, settings: ServerSettings) -> APIRouter:
    workers = SearchWorkers(index, settings.workers)
    router = APIRouter(lifespan=workers.lifespan)

    def search_together(
        options: tuple[tuple[str, Any], ...], queries: list[str]
    ) -> list[list[Hit]]:
        return workers.search_many(queries, **dict(options))

    batcher = Batcher(search_together, workers.threads)

    def options_of(body: _Selecting, *without: str) -> dict[str, Any]:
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

    def shown(hits: list[Hit], body: _Showing, query: str = "") -> Response:
        words = " ".join([*body.phrase, query])[:_MARKED_CHARACTERS]
        return answer({"hits": _marked(index, words, hits) if body.marks else hits})

    @router.post("/search", response_model=Hits)
    async def search(body: Query) -> Response:
        """The best documents for a query, best first, as `Index.search` gives them."""
        if not body.query.strip() and (not body.phrase or body.min_similarity is not None):
            raise Refusal(400, "query", "it is empty; give some words to search for")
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
    def similar(body: Likeness) -> Response:
        """The other documents most like the one with this id."""
        try:
            return shown(index.similar(**options_of(body, "marks")), body)
        except MissingDocumentError:
            raise absent(body.id) from None

    @router.post("/explain", response_model=Explanation, name="explain")
    def explain_hit(body: Question) -> Response:
        """What each signal added to a hit's score, and how its passages match the query."""
        return answer(index.explain(**options_of(body)))

    return router


def _marked(index: Index, words: str, hits: Sequence[Hit]) -> list[dict[str, Any]]:
    with core_of(index).views.current() as view:
        layouts = locate(view, composed(words), {hit.id for hit in hits})
    marked = []
    for hit in hits:
        # One that was deleted a moment ago is still a hit.
        layout = layouts.get(hit.id) or Locations(max((p.end for p in hit.passages), default=0), [])
        title = index.highlight(words, hit.title)
        passages = [index.highlight(words, passage.text) for passage in hit.passages]
        marked.append(vars(hit) | {"marks": vars(layout) | {"title": title, "passages": passages}})
    return marked
