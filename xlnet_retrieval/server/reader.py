"""The routes that the page's reader needs: a document's outline, parts, matches and file."""

import os
from collections.abc import Callable, Iterator
from typing import Annotated, Any, BinaryIO, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from xlnet_retrieval.index.index import Index
from xlnet_retrieval.server import reading
from xlnet_retrieval.server.documents import Heading
from xlnet_retrieval.server.errors import Refusal
from xlnet_retrieval.server.matches import MARKED_CHARACTERS
from xlnet_retrieval.server.originals import State
from xlnet_retrieval.server.schemas import (
    Body,
    Elements,
    Id,
    IndexName,
    Phrases,
    Span,
    Text,
    answer,
)
from xlnet_retrieval.server.settings import ServerSettings
from xlnet_retrieval.server.structure.document import PART

T = TypeVar("T")

_VERSION = "Refuse with 409 if the document's text is no longer of this version"
# Whatever the file is, so that no browser runs it as a page of this server.
_FILE_TYPE = "application/octet-stream"
_CHANGED = "the file has changed since it was indexed. To update the index: xlnet-retrieve index"


class DocumentOutline(BaseModel):
    id: str
    title: str
    metadata: dict[str, Any]
    version: str = Field(description="It changes when the text does")
    length: int
    page_starts: list[int]
    sections: list[Heading]
    part_starts: list[int] = Field(description="Where to cut the text for /documents/part")


class Status(BaseModel):
    version: str = Field(description="It changes when the text does")
    file: str | None = Field(description="The name of its file. Null unless it is a whole file")
    file_state: State | None = Field(description="Whether the file is still as it was indexed")


class PartElements(BaseModel):
    elements: Elements


class MatchRequest(Body):
    id: Id
    index: IndexName = None
    version: str | None = Field(None, description=_VERSION)
    query: Text = Field("", description="Find its words, in any of their forms")
    phrase: Phrases = Field([], description="Find these instead")
    text: str = Field("", max_length=MARKED_CHARACTERS, description="Find this instead")


class MatchSpans(BaseModel):
    matches: list[Span] = Field(description="All of them, in order")


def routes(index: Index, settings: ServerSettings) -> APIRouter:
    router = APIRouter()

    def read(function: Callable[..., T], id: str, name: str | None, *more: object) -> T:
        return index.shards.apply_to(id, name, lambda shard: function(shard, id, *more))

    @router.get("/documents/outline", response_model=DocumentOutline)
    def get_outline(id: Id, index: IndexName = None) -> Response:
        """A document without its text."""
        return answer(read(reading.outline, id, index))

    @router.get("/documents/part", response_model=PartElements)
    def get_part(
        id: Id,
        start: Annotated[int, Query(ge=0)],
        end: Annotated[int, Query(ge=0, description=f"At most {2 * PART:,} past the start")],
        index: IndexName = None,
        version: Annotated[str | None, Query(description=_VERSION)] = None,
    ) -> Response:
        """Some of a document's text, as headings, paragraphs, lists, tables and code."""
        if not 0 <= end - start <= 2 * PART:
            raise Refusal(400, "end", f"it must be 0 to {2 * PART:,} characters past the start")
        return answer({"elements": read(reading.part, id, index, version, start, end)})

    @router.post("/documents/matches", response_model=MatchSpans)
    def find_matches(body: MatchRequest) -> Response:
        """Every match in one document."""
        sought = (body.version, body.query, body.phrase, body.text)
        return answer({"matches": read(reading.matches, body.id, body.index, *sought)})

    @router.get("/documents/status", response_model=Status)
    def get_status(id: Id, index: IndexName = None) -> Response:
        """Whether a document or its file has changed."""
        version, file = read(reading.origin, id, index)
        name, state = (file.name, file.state()) if file else (None, None)
        return answer({"version": version, "file": name, "file_state": state})

    @router.get(
        "/documents/file", response_class=Response, responses={200: {"content": {_FILE_TYPE: {}}}}
    )
    def get_file(id: Id, index: IndexName = None) -> Response:
        """The file that a document was read from: 409 if it has changed, and 410 if it has gone."""
        _, original = read(reading.origin, id, index)
        if original is None:
            raise Refusal(404, "id", f"{id[:200]!r} is not a whole file, so it has none to give")
        if (state := original.state()) == "gone":
            raise Refusal(410, None, "the file has been moved or deleted since it was indexed")
        if state == "changed":
            raise Refusal(409, None, _CHANGED)
        try:
            file = original.path.open("rb")
        except OSError as error:
            raise Refusal(403, None, f"the server cannot read the file: {error.strerror}") from None
        if not original.matches(os.fstat(file.fileno())):  # it was replaced a moment ago
            file.close()
            raise Refusal(409, None, _CHANGED)
        saved_as = f"attachment; filename*=UTF-8''{quote(original.name, safe='')}"
        return StreamingResponse(_chunks(file), 200, {"Content-Disposition": saved_as}, _FILE_TYPE)

    return router


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(2**20):
            yield chunk
