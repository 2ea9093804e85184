"""CSV and TSV: one record a row."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import BinaryIO

from xlnet_retrieval.corpus.decoding import Line, all_lines, text_chunks
from xlnet_retrieval.corpus.formats.records.cells import Row, split_rows
from xlnet_retrieval.corpus.formats.records.dialect import (
    Dialect,
    column_names,
    find_header,
    find_unknown_header,
    first_rows,
    is_prose,
    likeliest_separator,
    opens_with_id,
)
from xlnet_retrieval.corpus.formats.records.fields import Record, Roles, documents
from xlnet_retrieval.corpus.formats.records.values import Column
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.places import Place, input_error
from xlnet_retrieval.corpus.source import Source, log
from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document

_SAMPLE_ROWS = 1000
_SAMPLE_CHARACTERS = 4_000_000


def read_delimited(source: Source, stream: BinaryIO) -> Iterator[Document | InputError]:
    roles, path, limits = Roles.of_documents(source.settings), source.path, source.limits
    lines = all_lines(text_chunks(stream, path, source.encoding), path, limits)
    top = _sample(lines)
    sound = [line for line in top if isinstance(line, tuple)]
    if not any(line.strip() for _, line in sound):
        yield from (line for line in top if isinstance(line, InputError))
        return
    dialect = _checked_dialect(sound, roles, path)
    samples = _column_samples(sound, dialect)
    named = {*roles.id.keys(samples), *roles.title.keys(samples)}
    prose = [name for name, cells in samples.items() if name not in named and is_prose(cells)]
    if not any(role.keys(samples) for role in roles.texts):
        roles = _with_texts(roles, prose[:1] or roles.title.keys(samples))
    taken = named | {key for role in roles.texts for key in role.keys(samples)}
    columns = {name: Column(samples[name], dialect.separator) for name in samples.keys() - taken}
    for name in samples:
        if name in columns and columns[name].ambiguous:
            log.warning(
                f"{path}: the point of {columns[name].ambiguous!r} in the field {name!r} is read "
                "as a decimal point. If it parts thousands, save the numbers without it"
            )
    records = table_records(chain(top, lines), dialect, roles, path, limits)
    typed = (_typed(record, columns) for record in records)
    yield from documents(source, typed, _with_texts(roles, prose))


def _checked_dialect(lines: Sequence[Line], roles: Roles, path: StrPath) -> Dialect:
    dialect = find_dialect(lines, roles)
    if dialect is None and not roles.texts[0].chosen:
        dialect = find_unknown_header(lines)
    if dialect is None:
        names = max(first_rows(lines, likeliest_separator(lines))[:5], key=len, default=[])
        raise roles.texts[0].missing(path, names)
    if roles.id.chosen and not roles.id.keys(dialect.names):
        raise roles.id.missing(path, dialect.names)
    return dialect


def _with_texts(roles: Roles, names: Sequence[str]) -> Roles:
    """Add columns to those that may hold the text, unless --text-field names it."""
    text = roles.texts[0]
    wider = replace(text, names=(*text.names, *names))
    return roles if text.chosen else replace(roles, texts=(wider,))


def find_dialect(lines: Sequence[Line], roles: Roles) -> Dialect | None:
    """Find the separator and column names. With no header, they are id and text, or numbers."""
    text = roles.texts[0]
    by_number = text.chosen and text.names[0].isdecimal()
    if not by_number and (dialect := find_header(lines, roles)):
        return dialect
    separator = likeliest_separator(lines)
    rows = first_rows(lines, separator)
    if by_number:
        return Dialect(separator, [str(n + 1) for n in range(max(map(len, rows), default=0))])
    if text.chosen or not rows or not opens_with_id(rows[0]):
        return None
    pairs = [cells for cells in rows if opens_with_id(cells) and not any(cells[2:])]
    prose = [cells for cells in pairs if re.search(r"[^\W\d] \w|[^\x00-\u0e00]", cells[1])]
    headed = rows[0] not in prose and not re.search(r"\d", rows[0][0])
    return None if headed or 2 * len(prose) < len(rows) else Dialect(separator, ["id", "text"])


def table_records(
    lines: Iterable[Line | InputError],
    dialect: Dialect,
    roles: Roles,
    path: StrPath,
    limits: Limits,
) -> Iterator[Record | InputError]:
    names, separator = _distinct(dialect.names), dialect.separator
    width = max((n + 1 for n, name in enumerate(dialect.names) if name), default=0)
    texts = [names.index(key) for role in roles.texts for key in role.keys(names)[:1]]
    needed = max([*texts, *(names.index(key) for key in roles.id.keys(names)[:1])], default=0) + 1
    # Where nothing else can be meant, a separator in the last column belongs to its text.
    open_ended = texts == [width - 1] and (width <= 2 or separator == "\t")
    below = (line for line in lines if isinstance(line, InputError) or line[0] > dialect.header)
    for row in split_rows(below, separator, limits.document_size):
        if isinstance(row, InputError):
            yield row
            continue
        place, cells = Place(path, row.number), [cell.strip() for cell in row.cells]
        if row.problem == "oversize":
            yield limits.too_large(place)
            continue
        repeats_header = dialect.header and column_names(cells[:1]) == dialect.names[:1]
        repeats_header = repeats_header and column_names(cells) == dialect.names
        if not any(cells) or repeats_header or cells == ["```"]:
            continue
        if open_ended and any(cells[len(names) :]):
            rest = (" " if separator == "\t" else separator).join(row.cells[width - 1 :])
            cells[width - 1 :] = [rest.strip()]
        if row.problem and separator != "\t":
            yield input_error(
                place,
                "a quote is opened and never closed. "
                'Close it, and write a quote inside a text as ""',
            )
        elif any(cells[len(names) :]) or len(cells) < needed:
            between = "a tab" if separator == "\t" else repr(separator)
            yield input_error(
                place,
                f"expected {width} columns but found {len(cells)}. Put {between} "
                "between columns, and quotes around a text that holds one or a line break",
            )
        else:
            yield Record(dict(zip(names, cells, strict=False)), place)


def _sample(lines: Iterator[Line | InputError]) -> list[Line | InputError]:
    top: list[Line | InputError] = []
    size = 0
    for line in lines:
        if isinstance(line, InputError) or line[1] or top:
            top.append(line)
            size += _SAMPLE_CHARACTERS // 100 if isinstance(line, InputError) else len(line[1]) + 40
        if size > _SAMPLE_CHARACTERS:
            break
    return top


def _distinct(names: Sequence[str]) -> list[str]:
    found: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        name = name or f"column_{number}"
        while name in found:
            name += f"_{number}"
        found[name] = None
    return list(found)


def _column_samples(lines: Sequence[Line], dialect: Dialect) -> dict[str, list[str]]:
    names = _distinct(dialect.names)
    below = (line for line in lines if line[0] > dialect.header)
    rows = islice(split_rows(below, dialect.separator, _SAMPLE_CHARACTERS), _SAMPLE_ROWS)
    samples: list[list[str]] = [[] for _ in names]
    for row in rows:
        for sample, cell in zip(samples, row.cells if isinstance(row, Row) else (), strict=False):
            sample.append(cell.strip())
    return dict(zip(names, samples, strict=True))


def _typed(record: Record | InputError, columns: dict[str, Column]) -> Record | InputError:
    if isinstance(record, Record):
        record.fields = {
            name: columns[name].value(cell) if name in columns else cell
            for name, cell in record.fields.items()
            if cell or name not in columns
        }
    return record
