"""Queries: JSON Lines, TSV or plain lines."""

import re
from collections.abc import Iterator
from pathlib import Path

from xlnet_retrieval.corpus.beir import beir_file
from xlnet_retrieval.corpus.cells import QUERY_ID_NAMES, find_columns, split_tabs
from xlnet_retrieval.corpus.decoding import StrPath, read_lines, unreadable
from xlnet_retrieval.corpus.formats import format_suffix
from xlnet_retrieval.corpus.jsonl import Record
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import well_formed

_ID_FIELDS = ("_id", "id", "query_id", "qid")
_TEXT_FIELDS = ("text", "query", "question")
_TEXT_NAMES = (*_TEXT_FIELDS, "querytext", "title")
_FORMS = "Write each line as ID<TAB>TEXT, as a JSON object with id and text, or as the text alone"
_MARKUP = re.compile(r"<(\?xml|!doctype|top\b|webtrack)", re.IGNORECASE)

Lines = list[tuple[int, str]]
Rows = Iterator[tuple[int, str, str]]  # line number, id, text


def read_queries(path: StrPath) -> dict[str, str]:
    """Map each query's id to its text, from a file or a BEIR folder. Empty texts are kept."""
    file = _queries_file(Path(path))
    lines = list(read_lines(file))
    queries: dict[str, str] = {}
    for number, query_id, text in _rows(lines, file) if lines else ():
        if queries.setdefault(query_id, text) != text:
            raise InputError(
                f"{file}:{number}: the id {query_id!r} already belongs to another query. "
                "Give each query its own id"
            )
    if not queries:
        raise InputError(f"{file}: there are no queries. {_FORMS}")
    return queries


def _queries_file(path: Path) -> Path:
    try:
        file = beir_file(list(path.iterdir()), "queries") if path.is_dir() else path
    except OSError as error:
        raise unreadable(path, error) from None
    if file is None:
        raise InputError(f"{path}: this folder has no queries.jsonl. Name the file of queries")
    return file


def _rows(lines: Lines, path: Path) -> Rows:
    suffix, first = format_suffix(path), lines[0][1].strip()
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(r'\[?\{\s*"', first):
        return _json_rows(lines, path)
    csv = "\t" not in first and (suffix == ".csv" or _header(re.split("[,;|]", first)))
    # As plain lines, these would be searched with their ids and tags, under the wrong ids.
    if csv or _MARKUP.match(first):
        raise InputError(f"{path}: CSV and topic files are not read as queries. {_FORMS}")
    if suffix == ".tsv" or any("\t" in line.strip() for _, line in lines):
        return _tsv_rows(lines, path)
    return ((number, str(n), line.strip()) for n, (number, line) in enumerate(lines, 1))


def _json_rows(lines: Lines, path: Path) -> Rows:
    for number, line in lines:
        record = Record(line, f"{path}:{number}")
        query_id, text = record.take_id(_ID_FIELDS), record.take_text(_TEXT_FIELDS)
        yield number, well_formed(query_id), well_formed(text)


def _tsv_rows(lines: Lines, path: Path) -> Rows:
    header = split_tabs(lines[0][1])
    columns = _header(header)
    for number, line in lines:
        cells = split_tabs(line)
        if not any(cells) or (columns and cells == header):
            continue
        if not columns and _header(cells):
            raise InputError(f"{path}:{number}: the header is not first. Remove the lines above it")
        id_at, text_at = columns or (0, 1)
        if len(cells) <= max(id_at, text_at) or not cells[id_at]:
            raise InputError(
                f"{path}:{number}: the line lacks an id or a tab. Write each line as ID<TAB>TEXT"
            )
        # A tab inside the last column is part of the query.
        last = not columns or text_at == len(header) - 1
        yield number, cells[id_at], " ".join(cells[text_at:]).strip() if last else cells[text_at]


def _header(cells: list[str]) -> list[int] | None:
    return find_columns(cells, QUERY_ID_NAMES, _TEXT_NAMES)
