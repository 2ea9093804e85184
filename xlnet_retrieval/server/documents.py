"""The routes that get, add and delete documents.

An id travels in the query string. In a path, clients and proxies would rewrite `a/../b` or `.`.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from pydantic import BaseModel, Field

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.records import AddSummary, Document, Section
from xlnet_retrieval.server.errors import Refusal
from xlnet_retrieval.server.schemas import Body, Id, IndexName, Span, answer
from xlnet_retrieval.server.settings import ServerSettings
from xlnet_retrieval.storage.transaction import metadata_json


class Heading(Body):
    start: int = Field(description="The offset in the text at which its section begins")
    level: int = Field(description="1 is the highest")
    heading: str


class NewDocument(Body):
    id: str = Field(min_length=1)
    text: str
    title: str = ""
    metadata: dict[str, Any] = Field({})
    page_starts: list[int] = Field([], description="The offset of each page, beginning with 0")
    sections: list[Heading] = Field([], description="In order. No passage crosses one")


class AddRequest(Body):
    documents: list[NewDocument]


class StoredDocument(BaseModel):
    id: str
    title: str
    metadata: dict[str, Any]
    page_starts: list[int]
    sections: list[Heading] = Field(description="Of the whole text")
    length: int = Field(description="Of the whole text")
    start: int
    end: int
    text: str = Field(description="From `start` to `end`")
    highlights: list[Span] = Field(description="Offsets in the whole text")


class Deletion(BaseModel):
    deleted: int


def routes(index: Index, settings: ServerSettings) -> APIRouter:
    router = APIRouter()
    # Writes take turns anyway. Waiting on the shared threads, they would starve the readers.
    writer = ThreadPoolExecutor(1)

    async def require_writable() -> None:
        if not settings.writable:
            raise Refusal(403, None, "this server is read-only; start it with --writable")

    @router.get("/info", response_model=dict[str, Any])
    def info() -> Response:
        """The index's size and model, and the server's limits."""
        limits = ("writable", "max_body_megabytes", "max_k", "max_queue")
        return answer(index.info() | {name: getattr(settings, name) for name in limits})

    @router.get("/documents", response_model=StoredDocument)
    def get_document(
        id: Id,
        start: Annotated[int, Query(ge=0)] = 0,
        end: Annotated[int | None, Query(ge=0)] = None,
        highlight: Annotated[str, Query(description="Find the words of this query")] = "",
        name: Annotated[IndexName, Query(alias="index")] = None,
    ) -> Response:
        """One document, with all of its text or a part."""
        if end is not None and end < start:
            raise Refusal(400, "end", f"it is {end}, which is before the start, {start}")
        if (document := index.get(id, index=name)) is None:
            raise Refusal(404, "id", f"the index has no document {id[:200]!r}")
        start, end, _ = slice(start, end).indices(len(document.text))
        text = document.text[start:end]
        spans = index.highlight(highlight, text) if highlight else []
        labels = ("id", "title", "metadata", "page_starts", "sections")
        return answer(
            {name: getattr(document, name) for name in labels}
            | {"length": len(document.text), "start": start, "end": end, "text": text}
            | {"highlights": [(start + first, start + last) for first, last in spans]}
        )

    @router.post("/documents", response_model=AddSummary, dependencies=[Depends(require_writable)])
    async def add_documents(body: AddRequest) -> Response:
        """Add documents, replacing those with the same ids. They are stored once this answers."""

        def add() -> AddSummary:
            return index.add([_checked(new, at) for at, new in enumerate(body.documents)])

        return answer(await asyncio.wrap_future(writer.submit(add)))

    @router.delete("/documents", dependencies=[Depends(require_writable)])
    async def delete_documents(id: Annotated[list[str], Query()]) -> Deletion:
        """Delete the documents with these ids. An unknown id is ignored."""
        return Deletion(deleted=await asyncio.wrap_future(writer.submit(index.delete, id)))

    return router


def _checked(new: NewDocument, number: int) -> Document:
    """Check a document before any is written, so that a refused request changes nothing."""
    try:
        document = Document(
            *(new.id, new.text, new.title, new.metadata),
            page_starts=tuple(new.page_starts),
            sections=[Section(s.start, s.level, s.heading) for s in new.sections],
        )
        metadata_json(document)
    except InputError as error:
        field = error.param or "metadata"
        raise Refusal(400, f"documents[{number}].{field}", str(error)) from None
    return document
