"""What the routes share: how requests are checked, and how answers are written."""

import json
from typing import Annotated, Any

from fastapi import Response
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from xlnet_retrieval.options import MAX_QUERY_LENGTH

MAX_PHRASES = 20


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; give some words")
    return text


def _listed(given: Any) -> Any:
    return [] if given is None else [given] if isinstance(given, str) else given


Id = Annotated[str, Field(examples=["reports/ferry.pdf"])]
# Not a tuple, whose schema many OpenAPI tools misread.
Span = Annotated[list[int], Field(min_length=2, max_length=2, description="Start and end")]
IndexName = Annotated[
    str | None, Field(description="Which of several indexes has the document, as its hit names it")
]
Text = Annotated[str, Field(max_length=MAX_QUERY_LENGTH)]
Words = Annotated[Text, AfterValidator(_not_blank)]
_PhraseList = Annotated[list[Words], Field(max_length=MAX_PHRASES)]
Phrases = Annotated[
    _PhraseList, BeforeValidator(_listed, json_schema_input_type=Words | _PhraseList | None)
]
# Left open, since many OpenAPI tools cannot follow a schema that holds itself.
Elements = Annotated[
    list[dict[str, Any]],
    Field(
        description="Each has a `kind`, a `value` and `children`. A child is another element, or "
        "a run: its `text`, its `start` in the document (null if it is added or repeated), and "
        "whether it is `hidden` markup"
    ),
]


class Body(BaseModel):
    """A misspelt field or a wrong type is refused, not guessed at."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    @field_validator("*", mode="before")
    @classmethod
    def _whole(cls, value: Any) -> Any:
        """Accept 3.0 for 3, since JSON does not tell them apart."""
        return int(value) if isinstance(value, float) and value.is_integer() else value


class Fault(BaseModel):
    message: str
    param: str | None
    type: str


class Failure(BaseModel):
    error: Fault


def answer(content: Any) -> Response:
    """Make a JSON response. It is faster than pydantic's, and allows deeply nested metadata."""
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":"), default=vars)
    # A lone surrogate that came with the request goes back as the JSON escape that it was.
    return Response(text.encode(errors="backslashreplace"), media_type="application/json")
