"""The routes that embed texts: ours, and one that speaks OpenAI's protocol."""

import base64
from itertools import accumulate, chain
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from xlnet_retrieval.index.index import Index
from xlnet_retrieval.model import builtin
from xlnet_retrieval.server.batcher import Batcher
from xlnet_retrieval.server.errors import Refusal
from xlnet_retrieval.server.schemas import Body, answer
from xlnet_retrieval.server.settings import ServerSettings

MAX_TEXTS = 2048
_QUICK_CHARACTERS = 8_000
_CHARACTERS_A_TEXT = 16  # what even an empty one costs

Texts = Annotated[list[str], Field(min_length=1, max_length=MAX_TEXTS)]


def _as_texts(given: Any) -> Any:
    if isinstance(given, list) and given and isinstance(given[0], int | list):
        raise ValueError(
            "give text: token ids belong to another model's tokenizer. "
            "LangChain's OpenAIEmbeddings sends text with check_embedding_ctx_length=False"
        )
    return [given] if isinstance(given, str) else given


class EmbedRequest(Body):
    texts: Texts
    kind: Literal["document", "query"] = "document"


class Embeddings(BaseModel):
    model: str
    vectors: list[list[float]]


class OpenAIRequest(Body):
    model_config = ConfigDict(extra="ignore")  # clients add fields of their own

    input: Annotated[Texts, BeforeValidator(_as_texts, json_schema_input_type=str | Texts)]
    model: str | None = Field(None, description="Any name but that of another built-in model")
    input_type: (
        Literal["query", "search_query", "document", "search_document", "passage"] | None
    ) = Field(None, description="Not OpenAI's own: whether the texts are queries or documents")
    encoding_format: Literal["float", "base64"] | None = "float"
    dimensions: int | None = Field(None, description="The model's own, if given")


class OpenAIVector(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class OpenAIVectors(BaseModel):
    object: Literal["list"]
    model: str
    data: list[OpenAIVector]
    usage: dict[str, int]


def routes(index: Index, _settings: ServerSettings) -> APIRouter:
    router = APIRouter()

    def embed_together(kind: str, requests: list[list[str]]) -> list[np.ndarray]:
        embed = index.encoder.embed_queries if kind == "query" else index.encoder.embed
        return np.split(embed(chain(*requests)), list(accumulate(map(len, requests)))[:-1])

    batcher = Batcher(embed_together)

    async def vectors_of(texts: list[str], kind: str) -> np.ndarray:
        size = sum(len(text) + _CHARACTERS_A_TEXT for text in texts)
        return await batcher.submit(kind, texts, slow=size > _QUICK_CHARACTERS)

    @router.post("/embed", response_model=Embeddings)
    async def embed(body: EmbedRequest) -> Response:
        """A vector of unit length for the whole of each text."""
        vectors = await vectors_of(body.texts, body.kind)
        content = {"model": index.encoder.name, "vectors": vectors.tolist()}
        return await run_in_threadpool(answer, content)

    @router.post("/v1/embeddings", response_model=OpenAIVectors)
    async def openai_embeddings(body: OpenAIRequest) -> Response:
        """As OpenAI's, but no text is too long and none is cut short."""
        encoder = await run_in_threadpool(lambda: index.encoder)
        if body.dimensions not in (None, encoder.dimension):
            cause = f"this model's vectors have {encoder.dimension}, and cannot be shortened"
            raise Refusal(400, "dimensions", cause)
        if body.model in builtin.NAMES and body.model != encoder.name:
            cause = f"this server has {encoder.name}, whose vectors differ from {body.model}'s"
            raise Refusal(404, "model", cause)
        kind = "query" if body.input_type in ("query", "search_query") else "document"
        vectors = await vectors_of(body.input, kind)

        def write() -> Response:
            written = (
                map(_base64, vectors) if body.encoding_format == "base64" else vectors.tolist()
            )
            data = [
                {"object": "embedding", "index": at, "embedding": vector}
                for at, vector in enumerate(written)
            ]
            tokens = sum(len(encoder.engine.tokenizer.encode(text)) for text in body.input)
            usage = {"prompt_tokens": tokens, "total_tokens": tokens}
            return answer({"object": "list", "model": encoder.name, "data": data, "usage": usage})

        return await run_in_threadpool(write)

    @router.get("/v1/models")
    def openai_models() -> dict[str, Any]:
        """The one model, for clients that ask before they embed."""
        return {"object": "list", "data": [openai_model(index.encoder.name)]}

    @router.get("/v1/models/{model:path}")
    def openai_model(model: str) -> dict[str, Any]:
        """The model, by the id that /v1/models gives."""
        if model != (name := index.encoder.name):
            raise Refusal(404, "model", f"this server has only {name}")
        return {"id": name, "object": "model", "created": 0, "owned_by": "local"}

    return router


def _base64(vector: np.ndarray) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()
