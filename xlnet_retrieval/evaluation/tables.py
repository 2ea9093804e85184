"""What runs and judgments share: both are {query: {document: number}}."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from xlnet_retrieval.corpus.decoding import read_lines
from xlnet_retrieval.corpus.formats.records.cells import SEPARATORS, find_columns, split_line
from xlnet_retrieval.corpus.formats.records.dialect import likeliest_separator
from xlnet_retrieval.corpus.places import Place
from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.evaluation.ids import Value
from xlnet_retrieval.text import composed

TableSource = StrPath | Mapping[str, Mapping[str, float]]

QUERY_NAMES = ("queryid", "qid", "topicid", "topic", "id", "query")
DOCUMENT_NAMES = ("corpusid", "docid", "docno", "documentid", "document", "doc", "pid")

_TOP_LINES = 30
_NOT_DATA = re.compile(r"\s*(?:#|```|sep=.\s*$)")
# ID 0 ID NUMBER or ID Q0 ID NUMBER, or three cells that end in a grade.
_ROW = re.compile(r"^\s*\S+?[\s,;]Q?0[\s,;]\S+[\s,;]-?\d|^[^\t,;]+([\t,;])[^\t,;]+\1-?\d\s*$")


def data_lines(
    path: StrPath, *header: Sequence[str], encoding: str | None = None
) -> Iterator[tuple[Place, str]]:
    """Yield a table's lines and their places, with tabs where a spreadsheet put commas.

    Leaves out blank lines, comments, and a title above the line that has the `header` names.
    """
    lines = (
        (number, composed(line))
        for number, line in read_lines(path, encoding)
        if not _NOT_DATA.match(line)
    )
    top = list(islice(lines, _TOP_LINES))
    start, separator = _find_header(top, header) or (0, _separator(top))
    for number, line in chain(top[start:], lines):
        cells = split_line(line, separator) if separator != "\t" else [line]
        if any(cells):
            yield Place(path, number), "\t".join(cells)


def _find_header(
    top: list[tuple[int, str]], header: Sequence[Sequence[str]]
) -> tuple[int, str] | None:
    for at, (_, line) in enumerate(top):
        for separator in SEPARATORS:
            if find_columns(split_line(line, separator), *header):
                return at, separator
        if find_columns(line.split(), *header):
            return at, "\t"
        if _ROW.search(line):  # data above a header: that header begins a second, joined file
            return None
    return None


def _separator(top: list[tuple[int, str]]) -> str:
    """Choose the separator. White space comes first, since ids may hold commas."""
    if all(len(line.split()) >= 3 and not re.search("[,;|] ", line) for _, line in top):
        return "\t"
    return likeliest_separator(top, least=3)


def as_number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return None if math.isnan(number) else number


def checked_table(
    table: object, what: str, convert: Callable[[Any], Value | None], expected: str
) -> dict[str, dict[str, Value]]:
    """Copy a caller's mapping, with its ids as text and its numbers checked."""
    if not isinstance(table, Mapping) or not all(isinstance(x, Mapping) for x in table.values()):
        raise InputError(f"{what}: give a path, or a mapping of {{query: {{document: number}}}}")
    copy: dict[str, dict[str, Value]] = {}
    for query, row in table.items():
        for document, value in row.items():
            number = convert(value)
            if number is None:
                raise InputError(
                    f"{what}: query {query!r}, document {document!r} has {value!r}; use {expected}"
                )
            copy.setdefault(composed(str(query)), {})[composed(str(document))] = number
    return copy
