"""The routes that the page's reader needs: a document's outline, its parts and its matches."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from xlnet_retrieval.index.index import Index
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.server import reading
from xlnet_retrieval.server.documents import Heading
from xlnet_retrieval.server.errors import Refusal
from xlnet_retrieval.server.matches import MARKED_CHARACTERS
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


class Outline(BaseModel):
    id: str
    title: str
    metadata: dict[str, Any]
    version: str = Field(description="It changes when the text does")
    length: int
    page_starts: list[int]
    sections: list[Heading]
    part_starts: list[int] = Field(description="Where to cut the text for /documents/part")


class Layout(BaseModel):
    elements: Elements


class Sought(Body):
    id: Id
    index: IndexName = None
    version: str | None = Field(None, description=_VERSION)
    query: Text = Field("", description="Find its words, in any of their forms")
    phrase: Phrases = Field([], description="Find these instead")
    text: str = Field("", max_length=MARKED_CHARACTERS, description="Find this instead")


class Matches(BaseModel):
    matches: list[Span] = Field(description="All of them, in order")


def routes(index: Index, settings: ServerSettings) -> APIRouter:
    router = APIRouter()

    def read(id: str, name: str | None, function: Callable[[Shard], T | None]) -> T:
        if (found := index.shards.apply_to(id, name, function)) is None:
            raise Refusal(409, "version", "the document has changed")
        return found

    @router.get("/documents/outline", response_model=Outline)
    def get_outline(id: Id, index: IndexName = None) -> Response:
        """A document without its text."""
        return answer(read(id, index, lambda core: reading.outline(core, id)))

    @router.get("/documents/part", response_model=Layout)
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
        found = read(id, index, lambda core: reading.part(core, id, version, start, end))
        return answer({"elements": found})

    @router.post("/documents/matches", response_model=Matches)
    def find_matches(body: Sought) -> Response:
        """Every match in one document."""
        sought = (body.id, body.version, body.query, body.phrase, body.text)
        found = read(body.id, body.index, lambda core: reading.matches(core, *sought))
        return answer({"matches": found})

    return router
