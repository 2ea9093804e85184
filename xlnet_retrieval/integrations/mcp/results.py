"""What the tools return. A field at its default is left out, to spare the model's tokens."""

from typing import Any

from pydantic import BaseModel, Field


class Quote(BaseModel):
    """A part of a document, and where it begins."""

    id: str
    index: str | None = None
    title: str = ""
    source: str | None
    section: list[str]
    page: int | None
    line: int | None
    start: int
    end: int
    text: str


class FoundPassage(Quote):
    """A passage that a search found. Its text begins with its title and headings."""

    confidence: float | None = Field(None, description="The chance that it answers.")
    copies: list[str] = Field([], description="The ids of other documents that hold it.")


class SearchResult(BaseModel):
    passages: list[FoundPassage] = Field(description="Best first.")
    tokens: int = Field(description="In the passages' text.")
    pending: int = Field(0, description="Documents that are found only by their words so far.")
    notes: list[str] = []


class OutlineEntry(BaseModel):
    heading: str
    level: int
    start: int
    end: int


class ReadResult(Quote):
    length: int = Field(description="Characters in the whole document.")
    next: dict[str, str | int] | None = Field(None, description="Give these to `read` to go on.")
    metadata: dict[str, Any] = {}
    outline: list[OutlineEntry] = []
    notes: list[str] = []


class FieldInfo(BaseModel):
    type: str
    count: int = Field(description="Documents that have the field.")
    common: dict[str, int] = Field({}, description="Filters, with the documents that each keeps.")


class InfoResult(BaseModel):
    documents: int
    passages: int
    pending: int = Field(description="Documents that are found only by their words so far.")
    language: str
    model: str
    roots: list[str] = Field(description="The files and folders that were indexed.")
    fields: dict[str, FieldInfo] = Field(description="Of the metadata.")
    indexes: dict[str, int] = Field({}, description="The documents in each, if there are several.")
    notes: list[str] = []
