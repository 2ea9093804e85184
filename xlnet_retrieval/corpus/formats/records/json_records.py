"""JSON and JSON Lines. Both are streamed, and the content decides which a file is."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

from xlnet_retrieval.corpus.decoding import all_lines, stray_byte_error, text_chunks
from xlnet_retrieval.corpus.formats.records.fields import (
    FloatLiteral,
    Record,
    Roles,
    documents,
    plain_name,
)
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.places import Place, input_error
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document

_EXAMPLE = 'Write each record as an object, such as: {"id": "a", "text": "..."}'
# Not strict, because exporters leave raw tabs in strings.
_DECODER = json.JSONDecoder(strict=False, parse_float=FloatLiteral)
_REMARKS = ("//", "```")
# What may stand between records: also commas, comments, code fences and the marks of joined files.
_BETWEEN = re.compile(r"(?:[\s,\ufeff\x1a\x1e]++|(?://|```)[^\n]*+)*+")
_SPREAD_OUT = re.compile(r"\[\s*+(?:[{\]/]|\Z)|\{[^\S\n]*\n")
_TWO_LINES = re.compile(r"\{.*\}[^\S\n]*\n\s*\{")
_DESCRIPTIONS = ("description", "summary")
_CHUNK = 1 << 16


def read_json(source: Source, stream: BinaryIO) -> Iterator[Document | InputError]:
    roles, by_line = Roles.of_documents(source.settings), source.format == "jsonl"
    text = text_chunks(stream, source.path, source.encoding)
    records = json_records(text, source.path, source.limits, roles, by_line, source.id)
    return documents(source, records)


def json_records(
    text: Iterator[str], path: StrPath, limits: Limits, roles: Roles, by_line: bool, name: str = ""
) -> Iterator[Record | InputError]:
    """Stream the records of a JSON or JSON Lines file.

    `by_line` is what the suffix suggests. `name` is the id of a lone record that has none.
    """
    opening = "".join(islice(text, 1))
    text, start = chain([opening], text), _gap_end(opening, 0)
    if not _SPREAD_OUT.match(opening, start) and (by_line or _TWO_LINES.match(opening, start)):
        yield from _line_records(text, path, limits)
    else:
        yield from _value_records(_Values(text, path, limits), roles, name)


def _line_records(
    text: Iterator[str], path: StrPath, limits: Limits
) -> Iterator[Record | InputError]:
    for item in all_lines(text, path, limits):
        if isinstance(item, InputError):
            yield item
        elif (line := item[1].strip()) and not line.startswith(_REMARKS):
            place = Place(path, item[0])
            try:
                yield _record(_DECODER.decode(line.removesuffix(",")), place)
            except (ValueError, RecursionError) as error:
                yield _json_error(error, place, limits)


def _value_records(values: "_Values", roles: Roles, name: str) -> Iterator[Record | InputError]:
    first = True
    while mark := values.peek():
        if mark == "[":
            values.skip()
            while values.peek() != "]":
                value, place = values.next()
                # Many records may share a line.
                yield _record(value, place.narrowed(f"record {values.count}"))
            values.skip()
        else:
            value, place = values.next()
            if _may_wrap(value, roles) and (inner := _unwrapped(value, place, roles)):
                yield from inner
            else:
                yield _record(value, place, name if first and not values.peek() else "")
        first = False


def _may_wrap(value: Any, roles: Roles) -> bool:
    """Whether a value may be a wrapper around records, perhaps with a description of its own."""
    if not roles.has_text(value):
        return True
    rest = {key: item for key, item in value.items() if plain_name(key) not in _DESCRIPTIONS}
    if roles.id.keys(value) or roles.has_text(rest):
        return False
    items = (item for items in rest.values() if isinstance(items, list) for item in items)
    return any(roles.has_text(item) and roles.id.keys(item) for item in items)


def _unwrapped(value: Any, place: Place, roles: Roles, depth: int = 2) -> list[Record | InputError]:
    """Extract the records from {"documents": [...]}, {ID: {...}} or {ID: TEXT}."""
    if not isinstance(value, dict) or not value:
        return []
    items = value.values()
    if all(map(roles.has_text, items)):
        return [Record(item, place.narrowed(f"at {key!r}"), key) for key, item in value.items()]
    if all(isinstance(item, str) for item in items):
        text = roles.texts[0]
        # A file of settings also maps names to strings, but these are seldom prose.
        prose = sum(" " in item or not item.isascii() for item in items) * 2 >= len(items)
        if text.chosen or roles.id.keys(value) or roles.title.keys(value) or not prose:
            return []
        return [Record({text.names[0]: item}, place, key) for key, item in value.items()]
    found: list[Record | InputError] = []
    for key, item in value.items():
        if isinstance(item, list) and any(map(roles.has_text, item)):
            found += (
                _record(x, place.narrowed(f"record {n} of {key!r}")) for n, x in enumerate(item, 1)
            )
        elif depth > 1 and isinstance(item, dict) and not all(map(_is_scalar, item.values())):
            found += _unwrapped(item, place, roles, depth - 1)
    return found


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, dict | list)


def _record(value: Any, place: Place, key: str = "") -> Record | InputError:
    if isinstance(value, dict):
        return Record(value, place, key)
    if isinstance(value, InputError):
        return value
    return input_error(place, f"this is not a JSON object. {_EXAMPLE}")


def _json_error(error: Exception, place: Place, limits: Limits) -> InputError:
    if isinstance(error, RecursionError):
        return limits.too_deep(place)
    cause = "too long a number"
    if isinstance(error, json.JSONDecodeError):
        stray = error.doc[error.pos : error.pos + 1] in ("}", "]")
        comma = stray and error.doc[: error.pos].rstrip().endswith(",")
        cause = "a comma follows the last item" if comma else error.msg
    return input_error(place, f"this is not JSON ({cause.removesuffix(' at')}). {_EXAMPLE}")


def _gap_end(text: str, start: int) -> int:
    gap = _BETWEEN.match(text, start)
    assert gap is not None
    return gap.end()


class _Values:
    """Reads JSON values one by one, holding little more than one in memory."""

    def __init__(self, text: Iterator[str], path: StrPath, limits: Limits) -> None:
        self._text, self._path, self._limits = text, path, limits
        self._buffer, self._at, self._line = "", 0, 1
        self.count = 0

    def peek(self) -> str:
        """Return the next value's first character, or "" at the end of the file."""
        while (end := _gap_end(self._buffer, self._at)) + 3 >= len(self._buffer):
            # Drop only whole lines, so that a comment is never cut in two.
            self._move(max(self._at, self._buffer.rfind("\n", self._at, end)))
            if not self._grow():
                end = _gap_end(self._buffer, self._at)
                break
        self._move(end)
        return self._buffer[end : end + 1]

    def skip(self) -> None:
        self._move(self._at + 1)

    def next(self) -> tuple[Any, Place]:
        """Read the next value, or an error if it has an undecodable byte. Return its place too."""
        place = Place(self._path, self._line)
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut = error.pos > len(self._buffer) - 16 or error.msg.startswith("Unterminated")
                line = self._line + self._buffer.count("\n", self._at, error.pos)
                if cut and self._grow():
                    continue
                raise _json_error(error, Place(self._path, line), self._limits) from None
            except (ValueError, RecursionError) as error:
                raise _json_error(error, place, self._limits) from None
            written = self._buffer[self._at : end]
            if stray_byte_error(written, place):
                lines = enumerate(written.split("\n"), self._line)
                errors = (stray_byte_error(line, Place(self._path, n)) for n, line in lines)
                value = next(filter(None, errors))
            self._move(end)
            self.count += 1
            return value, place

    def _move(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _grow(self) -> bool:
        held = len(self._buffer) - self._at
        if held > _CHUNK:
            self._limits.check_document(held, Place(self._path, self._line))
        # Growing by multiples keeps the retries linear.
        wanted, more = max(1, min(7 * held, self._limits.document_size + 1 - held)), []
        while wanted > 0 and (chunk := next(self._text, None)) is not None:
            more.append(chunk)
            wanted -= len(chunk)
        self._buffer, self._at = "".join([self._buffer[self._at :], *more]), 0
        return any(more)
