"""Every error as one JSON shape, OpenAI's, whose `param` names the field at fault."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from xlnet_retrieval.errors import (
    ConfigError,
    InputError,
    LockedError,
    MissingDocumentError,
    RetrievalError,
)
from xlnet_retrieval.server.reading import ChangedDocumentError

logger = logging.getLogger(__name__)

_LONGEST_NAME = 100  # of a field that a message repeats


class Refusal(Exception):
    def __init__(
        self, status: int, param: str | None, cause: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(f"{param}: {cause}" if param else cause)
        self.status, self.param, self.headers = status, param, headers

    def response(self) -> Response:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": str(self), "param": self.param, "type": kind}
        # As ASCII, since a message may repeat a lone surrogate from the request.
        return Response(json.dumps({"error": error}), self.status, self.headers, "application/json")


def report_errors(app: FastAPI) -> None:
    async def answer(request: Request, error: Exception) -> Response:
        return _refusal(request, error).response()

    for kind in (Refusal, RequestValidationError, HTTPException, RetrievalError, Exception):
        app.add_exception_handler(kind, answer)


def _refusal(request: Request, error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestValidationError):
        return _invalid(error.errors()[0])
    if isinstance(error, HTTPException):
        if error.status_code == 400:
            return Refusal(400, "body", "it is not JSON in UTF-8, or it nests too deeply")
        cause = f"there is no {request.method} {request.scope['path']}; see /openapi.json"
        return Refusal(error.status_code, None, cause, error.headers)
    if isinstance(error, MissingDocumentError):
        return Refusal(404, error.param, str(error))
    if isinstance(error, ChangedDocumentError):
        return Refusal(409, error.param, str(error))
    if isinstance(error, InputError | ConfigError):
        return Refusal(400, error.param, str(error))
    if isinstance(error, LockedError):
        return Refusal(409, None, str(error))
    if isinstance(error, RetrievalError):
        logger.warning("%s", error)
        return Refusal(503, None, str(error))
    return Refusal(500, None, "the server failed; its log has the cause")


def _invalid(error: Mapping[str, Any]) -> Refusal:
    if error["type"] == "json_invalid":
        cause = f"it is not JSON: {error['ctx']['error']} at character {error['loc'][-1]}"
        return Refusal(400, "body", cause)
    steps = (f"[{s}]" if isinstance(s, int) else f".{s[:_LONGEST_NAME]}" for s in error["loc"][1:])
    cause = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        cause = "there is no such field; see /openapi.json"
    elif error["type"] == "model_attributes_type":
        cause = "give a JSON object"
    return Refusal(400, "".join(steps).removeprefix(".") or "body", cause[0].lower() + cause[1:])
