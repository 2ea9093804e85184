"""The routes that say what there is to find: how many documents, and their fields' values."""

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from xlnet_retrieval.index.filter_advice import filter_advice
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.index.summary import fields_in, merged_fields
from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.server import reading
from xlnet_retrieval.server.schemas import Body, Phrases, Text, answer
from xlnet_retrieval.server.settings import ServerSettings
from xlnet_retrieval.storage.filter_syntax import spelled_field, spelled_value
from xlnet_retrieval.text import composed

MOST_FIELDS, MOST_VALUES = 40, 8


class CountRequest(Body):
    query: Text = ""
    where: str | None = Field(None, examples=["year >= 2020"])
    phrase: Phrases = Field([])


class Count(BaseModel):
    documents: int = Field(description="That pass the filter and hold the phrases")
    holding: int | None = Field(
        description="Of those, how many have a word of the query. Null if it has only stop words"
    )
    holding_is_cut: bool = Field(description="Whether counting them stopped, at the server's max_k")
    pending: int = Field(description="Documents of the whole index that await encoding")
    warnings: list[str] = Field(description="Of unknown fields, or why no document passes")


class CommonValue(BaseModel):
    value: str | bool | int | float
    count: int = Field(description="Of documents in the whole index")
    spelling: str = Field(description="As a filter writes it")


class MetadataField(BaseModel):
    name: str
    spelling: str = Field(description="As a filter writes it")
    type: str
    count: int = Field(description="Of the documents that have it")
    values: list[CommonValue] = Field(description="The commonest first")


class MetadataFields(BaseModel):
    fields: list[MetadataField] = Field(description="The commonest first")
    more: int = Field(description="How many are left out")


def routes(index: Index, settings: ServerSettings) -> APIRouter:
    router = APIRouter()

    @router.post("/count", response_model=Count)
    def count(body: CountRequest) -> Response:
        """How many documents a search chooses among."""
        selection = Selection.of(SearchOptions(where=body.where, phrase=tuple(body.phrase)))
        terms = Query(composed(body.query), index.shards.language()).terms
        asked = (selection, terms, settings.max_k + 1)
        counts = index.shards.apply(lambda shard: reading.count(shard, *asked))
        documents, holding = map(sum, zip(*counts, strict=True))
        advice = [] if documents else filter_advice(index.shards, body.where)
        return answer(
            {"documents": documents, "holding": min(holding, settings.max_k) if terms else None}
            | {"holding_is_cut": holding > settings.max_k, "pending": index.shards.pending()}
            | {"warnings": index.shards.filter_warnings(body.where) + advice}
        )

    @router.get("/fields", response_model=MetadataFields)
    def list_fields() -> Response:
        """The metadata fields, each with its commonest values."""
        every = merged_fields(index.shards.read(fields_in))
        known = [(name, field) for name, field in every.items() if field["type"] != "object"]
        known.sort(key=lambda pair: -pair[1]["count"])
        fields = [_with_values(index, name) | field for name, field in known[:MOST_FIELDS]]
        return answer({"fields": fields, "more": len(known) - len(fields)})

    return router


def _with_values(index: Index, name: str) -> dict[str, object]:
    spelling, values = spelled_field(name.split(".")), []
    for found in index.field_values(name, MOST_VALUES):
        literal = spelled_value(found.value)
        spelling = found.where.removesuffix(f" = {literal}")  # a name may have a dot of its own
        values.append({"value": found.value, "count": found.count, "spelling": literal})
    return {"name": name, "spelling": spelling, "values": values}
