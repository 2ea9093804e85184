"""Gold spans and passage runs. Both are JSON Lines that name a part of a document for a query."""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from xlnet_retrieval.corpus.decoding import read_lines
from xlnet_retrieval.corpus.places import Place, input_error
from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.evaluation.output import write_text
from xlnet_retrieval.evaluation.runs import by_query
from xlnet_retrieval.evaluation.tables import as_number
from xlnet_retrieval.records import Hit
from xlnet_retrieval.text import composed

SpanSource = StrPath | Mapping[str, Iterable[Hit | Sequence[Any]]]

_FIELDS = ("query-id", "corpus-id", "start", "end")
_SPAN = '"query-id": "q1", "corpus-id": "memo-7", "start": 120, "end": 480'
_SPAN_FORM = f"Write each line as {{{_SPAN}}}"
_RUN_FORM = f'Write each line of a passage run as {{{_SPAN}, "score": 12.5}}'
_LARGEST_COUNT = 2**53


class Span(NamedTuple):
    """The part `text[start:end]` of a document, in code points."""

    document: str
    start: int
    end: int


class Retrieved(NamedTuple):
    """A passage of a run. `tokens` is None where the run does not count them."""

    span: Span
    tokens: int | None = None


def read_spans(path: StrPath, *, encoding: str | None = None) -> dict[str, list[Span]]:
    """Read {query: [(document, start, end), ...]}, the parts of documents that answer each query.

    >>> line = '{"query-id": "q1", "corpus-id": "memo-7", "start": 120, "end": 480}'
    >>> _ = Path("spans.jsonl").write_text(line)
    >>> read_spans("spans.jsonl")
    {'q1': [Span(document='memo-7', start=120, end=480)]}
    """
    spans: dict[str, list[Span]] = {}
    for number, line in read_lines(path, encoding):
        try:
            query, document, start, end = _fields(_record(line), _FIELDS)
            spans.setdefault(_id(query), []).append(_gold(document, start, end))
        except ValueError as error:
            raise input_error(Place(path, number), f"{error}. {_SPAN_FORM}") from None
    if not spans:
        raise input_error(path, f"there are no spans. {_SPAN_FORM}")
    return spans


def read_passage_run(path: StrPath, *, encoding: str | None = None) -> dict[str, list[Retrieved]]:
    """Read each query's passages, by falling score. Ties keep the order of their lines."""
    scored: dict[str, list[tuple[float, Retrieved]]] = {}
    for number, line in read_lines(path, encoding):
        try:
            record = _record(line)
            query, document, start, end, score = _fields(record, (*_FIELDS, "score"))
            passage = _retrieved(document, start, end, record.get("tokens"))
            scored.setdefault(_id(query), []).append((_score(score), passage))
        except ValueError as error:
            raise input_error(Place(path, number), f"{error}. {_RUN_FORM}") from None
    return {
        query: [passage for _, passage in sorted(pairs, key=lambda pair: -pair[0])]
        for query, pairs in scored.items()
    }


def write_passage_run(
    path: StrPath,
    results: Mapping[str, Iterable[Hit]] | Iterable[tuple[str, Iterable[Hit]]],
    *,
    count_tokens: Callable[[str], int] | None = None,
) -> None:
    """Write the passages of each query's hits, which come best first, as JSON Lines.

    `count_tokens(text)` adds each passage's `tokens`. A score above the one before it is lowered
    to that one, so that the order given is evaluated. If this fails, an existing file stays.

    >>> from xlnet_retrieval import Passage
    >>> hit = Hit("memo-7", 12.5, "", {}, [Passage(0, 4, "Tide", 12.5)])
    >>> write_passage_run("mine.jsonl", {"q1": [hit]})
    >>> print(Path("mine.jsonl").read_text().strip())
    {"query-id": "q1", "corpus-id": "memo-7", "start": 0, "end": 4, "score": 12.5}
    """
    write_text(Path(path), _lines(by_query(results), count_tokens))


def _lines(
    results: Iterable[tuple[str, Iterable[Hit]]], count_tokens: Callable[[str], int] | None
) -> Iterator[str]:
    for query, hits in results:
        score = math.inf
        for hit in hits:
            if not math.isfinite(hit.score):
                raise InputError(
                    f"query {query!r}, document {hit.id!r} has the score {hit.score!r}; "
                    "use a finite number"
                )
            score = min(score, float(hit.score))
            for passage in hit.passages:
                values = (query, hit.id, int(passage.start), int(passage.end))
                record: dict[str, object] = dict(zip(_FIELDS, values, strict=True), score=score)
                if count_tokens:
                    record["tokens"] = int(count_tokens(passage.text))
                yield json.dumps(record) + "\n"


def load_spans(spans: SpanSource, encoding: str | None = None) -> dict[str, list[Span]]:
    if isinstance(spans, str | os.PathLike):
        return read_spans(spans, encoding=encoding)
    table = _checked(spans, "spans", _gold)
    if not (table := {query: found for query, found in table.items() if found}):
        raise InputError("spans: there are none; give {query: [(document, start, end)]}")
    return table


def load_passage_run(run: SpanSource, encoding: str | None = None) -> dict[str, list[Retrieved]]:
    if isinstance(run, str | os.PathLike):
        return read_passage_run(run, encoding=encoding)
    return _checked(run, "run", _retrieved)


def _checked(table: object, what: str, make: Callable[..., Any]) -> dict[str, list[Any]]:
    """Copy a caller's mapping of queries to hits or to (document, start, end)."""
    form = "give a path, or a mapping of {query: [(document, start, end)]} or {query: hits}"
    if not isinstance(table, Mapping):
        raise InputError(f"{what}: {form}", param=what)
    copy = {}
    for query, items in table.items():
        try:
            copy[_id(query)] = [make(*parts) for item in items for parts in _parts(item)]
        except TypeError:
            raise InputError(f"{what}: query {query!r} has no spans; {form}", param=what) from None
        except ValueError as error:
            raise InputError(f"{what}: query {query!r}: {error}", param=what) from None
    return copy


def _parts(item: object) -> list[Sequence[Any]]:
    if isinstance(item, Hit):
        return [(item.id, passage.start, passage.end) for passage in item.passages]
    if not isinstance(item, tuple | list):
        raise TypeError
    return [item]


def _record(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise ValueError("the line is not a JSON object")
    return record


def _fields(record: dict[str, Any], names: Sequence[str]) -> list[Any]:
    if missing := [name for name in names if name not in record]:
        raise ValueError(f'the field "{missing[0]}" is missing')
    return [record[name] for name in names]


def _gold(document: object, start: object, end: object) -> Span:
    span = _retrieved(document, start, end).span
    if span.start == span.end:
        raise ValueError(f"the span from {start} to {end} is empty, so nothing could find it")
    return span


def _retrieved(document: object, start: object, end: object, tokens: object = None) -> Retrieved:
    span = Span(_id(document), _count("start", start), _count("end", end))
    if span.end < span.start:
        raise ValueError(f"the end {end} is before the start {start}")
    return Retrieved(span, None if tokens is None else _count("tokens", tokens))


def _id(value: object) -> str:
    if value == "" or value is None or isinstance(value, bool | float | list | dict):
        raise ValueError(f"the id {value!r:.60} is empty, or is not text or an integer")
    return composed(str(value))


def _count(name: str, value: object) -> int:
    number = None if isinstance(value, bool) else as_number(value)
    if number is None or not number.is_integer() or not 0 <= number < _LARGEST_COUNT:
        raise ValueError(f"{name} is {value!r:.60}, and not an integer of 0 or more")
    return int(number)


def _score(value: object) -> float:
    if (score := as_number(value)) is None:
        raise ValueError(f"the score {value!r:.60} is not a number")
    return score
