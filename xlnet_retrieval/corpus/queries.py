"""Queries: JSON, tables, TREC topics or plain lines."""

import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from xlnet_retrieval.corpus import irds
from xlnet_retrieval.corpus.decoding import Line, all_lines, codec_name, decoded
from xlnet_retrieval.corpus.discovery import beir_file
from xlnet_retrieval.corpus.formats.records.cells import SEPARATORS, filled_rows, split_line
from xlnet_retrieval.corpus.formats.records.delimited import table_records
from xlnet_retrieval.corpus.formats.records.dialect import (
    Dialect,
    column_names,
    find_header,
    first_rows,
    opens_with_id,
)
from xlnet_retrieval.corpus.formats.records.fields import Record, Role, Roles
from xlnet_retrieval.corpus.formats.records.json_records import json_records
from xlnet_retrieval.corpus.formats.records.topics import are_topics, topic_records
from xlnet_retrieval.corpus.formats.registry import SUFFIXES, format_suffix
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.places import Place, input_error
from xlnet_retrieval.corpus.source import log
from xlnet_retrieval.corpus.streams import StrPath, open_bytes, unreadable
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.text import composed

_IDS = ("_id", "id", "query_id", "qid", "topic_id", "question_id")
_SPREADSHEET_IDS = ("topic", "number", "num", "nr", "no")
_TEXTS = ("text", "query", "question", "query_text", "title", "description")
_SPREADSHEET_TEXTS = ("search_term", "search_query", "queries", "questions")
_TOPIC_FIELDS = {"desc": "description", "narr": "narrative"}
_FORMS = "Write each line as ID<TAB>TEXT, as a JSON object with id and text, or as the text alone"
_TOP_LINES = 200  # enough to tell the dialect
_MOST_HEADINGS = 10  # rows of title and header
_LIMITS = Limits(document_size=2**31)  # a file of queries is held whole in any case

Records = Iterable[Record | InputError]


def read_queries(
    path: StrPath, *, field: str | None = None, encoding: str | None = None
) -> dict[str, str]:
    """Map each query's id to its text, from a file, a BEIR folder or `irds:NAME`.

    `field` names the field or column that holds the text, such as a topic's `description`.
    `encoding` names the file's encoding, which is otherwise detected. Empty texts are kept.

    >>> _ = Path("queries.csv").write_text("Query ID,Search term\\n1,ferry times\\n")
    >>> read_queries("queries.csv")
    {'1': 'ferry times'}
    """
    encoding = codec_name(encoding)
    names = (
        (field, _TOPIC_FIELDS.get(field.lower(), field)) if field else _TEXTS + _SPREADSHEET_TEXTS
    )
    text_role = Role("text", names, "--query-field", chosen=bool(field))
    roles = Roles(Role("id", _IDS + _SPREADSHEET_IDS), (text_role,), Role("title", ()))
    if (dataset := irds.dataset_name(path)) is not None:
        return _by_id(irds.query_records(dataset, default_text=not field), roles, path)
    file = _queries_file(Path(path))
    with open_bytes(file) as stream:
        content = decoded(stream.read(), file, encoding)
    return _by_id(_records(content, file, roles), roles, file)


def _by_id(records: Records, roles: Roles, place: StrPath) -> dict[str, str]:
    queries: dict[str, str] = {}
    numbered = None
    for number, record in enumerate(records, 1):
        if isinstance(record, InputError):
            raise record
        text = record.take_text(roles.texts, set())
        name = record.take(roles.id, set())
        name = composed(record.key) or None if name is None else name
        numbered = name is None if numbered is None else numbered
        if numbered != (name is None) or not (numbered or (name or "").strip()):
            raise input_error(record.place, f"some queries have an id and some no id. {_FORMS}")
        if queries.setdefault(name or str(number), text) != text:
            raise input_error(
                record.place,
                f"the id {name!r} already belongs to another query. Give each query its own id",
            )
    if not queries:
        raise input_error(place, f"there are no queries. {_FORMS}")
    return queries


def _queries_file(path: Path) -> Path:
    try:
        file = beir_file(list(path.iterdir()), "queries") if path.is_dir() else path
    except OSError as error:
        raise unreadable(path, error) from None
    if file is None:
        raise input_error(path, "this folder has no queries.jsonl. Name the file of queries")
    return file


def _records(content: str, path: Path, roles: Roles) -> Records:
    kind = SUFFIXES.get(format_suffix(path))
    if kind in ("json", "jsonl") or re.match(r'\s*(?:```.*\n)?(?:\[\s*)?\{\s*"', content):
        return json_records(iter([content]), path, _LIMITS, roles, by_line=kind == "jsonl")
    if are_topics(content):
        return topic_records(content, path)
    lines = [
        line
        for line in all_lines([content], path, _LIMITS)
        if isinstance(line, tuple) and not re.fullmatch(r"```\w*|sep=.", line[1])
    ]
    if dialect := _dialect(lines, path, roles, is_table=kind in ("csv", "tsv")):
        return table_records(lines, dialect, roles, path, _LIMITS)
    return _plain_lines(lines, path, quoted=kind == "csv")


def _dialect(lines: list[Line], path: Path, roles: Roles, is_table: bool) -> Dialect | None:
    header = find_header(lines, roles)
    # A row with one known name may be a title, with the real header below it.
    weak = header is None or sum(map(bool, header.names)) == 1
    if weak and not roles.texts[0].chosen:
        for separator in SEPARATORS:
            if dialect := _below_headings(lines, path, roles, separator, is_table):
                return dialect
    # Outside a table, a line that says "question" or "summary, brief" is a query like any other.
    if header and (is_table or roles.id.keys(header.names) or roles.texts[0].chosen):
        return header
    if any("\t" in line.strip() for _, line in lines):
        return header or _without_header(lines, "\t", path)
    if not is_table:
        return None
    for separator in "\t;,|":
        rows = first_rows(lines, separator)
        # "why, and when" opens with one word too, but ids come with digits or in every row.
        keyed = [cells for cells in rows if opens_with_id(cells)]
        if keyed and (len(keyed) == len(rows) or any(re.search(r"\d", c[0]) for c in keyed)):
            return _without_header(lines, separator, path)
        # The id may come last, but "tides in May, 2024" is one query.
        is_last = re.compile(rf"[{separator}][^\s,;|]*\d[^\s,;|]*\s*$")
        if rows and all(is_last.search(line) for _, line in lines if line.strip()):
            return _without_header(lines, separator, path)
    return None


def _without_header(lines: list[Line], separator: str, path: Path) -> Dialect:
    """Tell the columns of ids and of texts by their cells, or raise if that is ambiguous."""
    rows = filled_rows(lines, separator)
    everything = zip_longest(*(row.cells for row in rows), fillvalue="")
    columns = {n: cells for n, cells in enumerate(everything) if any(map(str.strip, cells))}
    # A separator within the text of some queries makes no column.
    width = min(len(row.cells) for row in rows)
    runs_on = separator != "\t" and all(cell[:1] in ("", " ") for cell in columns.get(2, "x"))
    if len(columns) < 2 or max(columns) >= width or runs_on:
        return Dialect(separator, ["id", "text"])
    texts = [n for n, cells in columns.items() if not all(map(_is_key, cells))]
    if len(columns) == 2:
        first, second = columns
        numbered = [n for n in columns if all(re.search(r"\d", cell) for cell in columns[n])]
        if len(texts) != 1 and (first in numbered or not texts):
            texts = [first if numbered == [second] else second]
    ids = [n for n in columns if n not in texts]
    if len(columns) > 2:
        different = len({tuple(row.cells) for row in rows})
        ids = [n for n in ids if len(set(columns[n])) == different]
        ids = [n for n in ids if n < min(texts, default=0)] or ids
    if len(texts) != 1 or len(ids) != 1:
        cells = ", ".join(repr(cell.strip()[:40]) for cell in rows[0].cells[:8])
        raise input_error(
            Place(path, rows[0].number),
            f"there is no header, and it is not clear which of {cells} is the id and which is "
            "the query. Put a header above them that names these columns id and text",
        )
    return Dialect(separator, [{ids[0]: "id", texts[0]: "text"}.get(n, "") for n in range(width)])


def _is_key(cell: str) -> bool:
    """Whether a cell could be an id: it has no space, and is no phrase of Chinese or the like."""
    return not re.search(r"\s|\?$|[^\x00-\u0e00]{4}", cell.strip())


def _below_headings(
    lines: list[Line], path: Path, roles: Roles, separator: str, is_table: bool
) -> Dialect | None:
    """Find rows of id and text below a title, or below a header whose names are not known."""
    rows = filled_rows(lines[:_TOP_LINES], separator)
    count = _count_headings([column_names(row.cells) for row in rows], roles)
    if not count:
        return None
    last = rows[count - 1]
    names = column_names(last.cells)
    names_id = len(names) > 1 and bool(roles.id.keys(names[:1]))
    # Queries hold commas too, so a comma alone does not make a table.
    numbered = names_id and bool(re.search(r"\d", rows[count].cells[0]))
    if not (separator == "\t" or numbered or (is_table and len(names) > 1)):
        return None
    if sum(map(bool, names)) > 2:
        raise roles.texts[0].missing(Place(path, last.number), names)
    if not names_id:
        log.warning(
            f"{path}:{last.number}: {separator.join(names)[:80]!r} is read as a heading, not a "
            "query. If it is a query, put the header id,text above it"
        )
    return Dialect(separator, ["id", "text"], rows[count].number - 1)


def _count_headings(rows: list[list[str]], roles: Roles) -> int:
    """Count the rows above the first query: those down to a header, or above a series of ids."""
    tops = range(1, min(len(rows), _MOST_HEADINGS + 1))
    shapes = [re.sub(r"\d+", "0", cells[0]) if opens_with_id(cells) else "" for cells in rows]
    for count in tops:
        above, series = rows[:count], set(shapes[count:])
        names_id = all(above[-1][:2]) and len(above[-1]) > 1 and roles.id.keys(above[-1][:1])
        if names_id and all(shapes[count:]) and not any("0" in shape for shape in shapes[:count]):
            return count
        numbered = all("0" in shape for shape in series)
        # A line that opens with an id is a query, even one that has lost its separator.
        openings = {re.sub(r"\d+", "0", cells[0].partition(" ")[0]) for cells in above}
        if numbered and series.isdisjoint(openings) and "0" not in shapes[count - 1]:
            return count
    return 0


def _plain_lines(lines: list[Line], path: Path, quoted: bool) -> Iterator[Record]:
    for number, line in lines:
        if text := split_line(line, "\t")[0] if quoted else line.strip():
            yield Record({"text": text}, Place(path, number))
