"""What the routes share: how requests are checked, and how answers are written."""

import json
from typing import Annotated, Any

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field, field_validator

Id = Annotated[str, Field(examples=["reports/ferry.pdf"])]
# Not a tuple, whose schema many OpenAPI tools misread.
Span = Annotated[list[int], Field(min_length=2, max_length=2, description="Start and end")]


class Body(BaseModel):
    """A misspelt field or a wrong type is refused, not guessed at."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    @field_validator("*", mode="before")
    @classmethod
    def _whole(cls, value: Any) -> Any:
        """To JSON, 3.0 is 3, and some programs write it so."""
        return int(value) if isinstance(value, float) and value.is_integer() else value


class Fault(BaseModel):
    message: str
    param: str | None
    type: str


class Failure(BaseModel):
    error: Fault


def answer(content: Any) -> Response:
    """JSON, with records as objects. Faster than pydantic's, and metadata may nest as it likes."""
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":"), default=vars)
    # A lone surrogate that came with the request goes back as the JSON escape that it was.
    return Response(text.encode(errors="backslashreplace"), media_type="application/json")
