"""JSON Lines: one record a line."""

import json
import math
from collections.abc import Iterator
from typing import Any, BinaryIO

from xlnet_retrieval.corpus.decoding import numbered_lines
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document, well_formed

ID_FIELDS = ("_id", "id", "doc_id", "docid")
TEXT_FIELDS = ("text", "contents", "content", "body")

_EXAMPLE = 'Write one object a line, such as: {"id": "a", "text": "..."}'
# Not strict, because exporters leave raw tabs in strings.
_DECODER = json.JSONDecoder(strict=False)
_NUMBERS_AS_TEXT = json.JSONDecoder(
    strict=False, parse_int=str, parse_float=str, parse_constant=lambda _: None
)


class Record:
    """One line. `fields` holds what has not been taken yet; `place` is file:line."""

    def __init__(self, line: str, place: str) -> None:
        self._line = line.strip()
        self.place = place
        try:
            fields = _DECODER.decode(self._line)
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else "too large a value"
            raise InputError(f"{place}: the line is not JSON ({cause}). {_EXAMPLE}") from None
        if not isinstance(fields, dict):
            raise InputError(f"{place}: the line is not a JSON object. {_EXAMPLE}")
        self.fields: dict[str, Any] = fields

    def take(self, names: tuple[str, ...]) -> str | None:
        """Remove the first of these fields that has a value. None if the record has no such."""
        keys = [key for name in names for key in self.fields if key.strip().lower() == name]
        if not keys:
            return None
        key = next((key for key in keys if self.fields[key] not in (None, "")), keys[0])
        value = self.fields.pop(key)
        if type(value) in (int, float):
            value = _NUMBERS_AS_TEXT.decode(self._line)[key]  # 1.10 is not 1.1
        if not isinstance(value, str | None):
            raise InputError(
                f"{self.place}: the field {key!r} is {json.dumps(value)[:40]}. Give it as a string"
            )
        return value or ""

    def take_id(self, names: tuple[str, ...]) -> str:
        value = self.take(names)
        if not value or value.isspace():
            raise InputError(
                f"{self.place}: the record has no id. Give it in one of: {', '.join(names)}"
            )
        return value

    def take_text(self, names: tuple[str, ...]) -> str:
        value = self.take(names)
        if value is None:
            raise InputError(
                f"{self.place}: the record has no text. Give it in one of: {', '.join(names)}"
            )
        return value


def read_jsonl(source: Source, stream: BinaryIO) -> Iterator[Document | InputError]:
    for number, line in numbered_lines(stream, source.path):
        place = f"{source.path}:{number}"
        try:
            yield _document(Record(line, place), source)
        except InputError as error:
            yield error
        except RecursionError:
            yield InputError(f"{place}: the record is nested too deeply. Flatten its fields")


def _document(record: Record, source: Source) -> Document:
    document_id = record.take_id(ID_FIELDS)
    text = record.take_text(TEXT_FIELDS)
    title = record.take(("title",)) or ""
    metadata = dict(record.fields)
    for key, value in record.fields.items():
        if key.strip().lower() == "metadata" and isinstance(value, dict | None):
            del metadata[key]
            metadata = (value or {}) | metadata
    return Document(document_id, text, title, _strict(metadata), source=source.resolved)


def _strict(value: Any) -> Any:
    """Python reads NaN, Infinity and lone surrogates, which other readers of JSON refuse."""
    if isinstance(value, dict):
        return {well_formed(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return well_formed(value) if isinstance(value, str) else value
