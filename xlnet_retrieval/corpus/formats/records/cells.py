"""From lines to rows of cells, with the csv module. A bad row costs only itself."""

import csv
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from xlnet_retrieval.corpus.decoding import Line
from xlnet_retrieval.errors import InputError

SEPARATORS = "\t,;|"

_QUOTED_CELL = {mark: re.compile(rf'(?:^|[{mark}]) *+"') for mark in SEPARATORS}
_BARE_ID = re.compile(r'[^\s"]++\t')
_LEAST_LINE_COST = 10  # characters, since even an empty line takes memory

csv.field_size_limit(2**31 - 1)  # a cell may hold a whole book; `longest` is our limit


class Row(NamedTuple):
    number: int  # of its first line
    cells: list[str]  # as written, less their quotes
    problem: Literal["", "unclosed", "oversize"] = ""  # a quoted cell's, if any


def split_line(line: str, separator: str) -> list[str]:
    """Split a row that has just one line into trimmed cells."""
    cells = _one_line(line, separator) if '"' in line else None
    return [cell.strip() for cell in cells or line.split(separator)]


def split_rows(
    lines: Iterable[Line | InputError], separator: str, longest: int = sys.maxsize
) -> Iterator[Row | InputError]:
    """Split lines into rows. A quoted cell may span lines, up to `longest` characters."""
    rest, returned = iter(lines), deque[Line | InputError]()

    def upcoming() -> Line | InputError | None:
        return returned.popleft() if returned else next(rest, None)

    for line in iter(upcoming, None):
        if isinstance(line, InputError):
            yield line
        elif '"' not in line[1] or not _QUOTED_CELL[separator].search(line[1]):
            yield Row(line[0], line[1].split(separator))
        else:
            row, unused = _quoted_row(line, iter(upcoming, None), separator, longest)
            returned.extendleft(reversed(unused))
            yield row


def filled_rows(lines: Iterable[Line], separator: str, longest: int = sys.maxsize) -> list[Row]:
    """List the rows that have any text."""
    rows = split_rows(lines, separator, longest)
    return [row for row in rows if isinstance(row, Row) and any(map(str.strip, row.cells))]


def _quoted_row(
    first: Line, below: Iterator[Line | InputError], separator: str, longest: int
) -> tuple[Row | InputError, list[Line | InputError]]:
    """Read a row that has a quoted cell. Also return the lines that were taken and not used."""
    taken: list[Line | InputError] = []
    size = 0

    def texts() -> Iterator[str]:
        nonlocal size
        yield f"{first[1]}\n"
        for line in below:
            text = line[1] if isinstance(line, tuple) else ""
            if size <= longest:
                taken.append(line)
                size += max(len(text) + 1, _LEAST_LINE_COST)
                if size > longest and _are_rows(first, taken, separator):
                    return
            # Of a cell that is too large, only the end is looked for.
            if size <= longest or '"' in text.replace('""', ""):
                yield f"{text}\n"

    cells = _parsed(texts(), separator)
    if not taken or not _are_rows(first, taken, separator):
        if size > longest:
            return Row(first[0], [], "oversize"), []
        if cells is not None:
            errors = (line for line in taken if isinstance(line, InputError))
            return next(errors, Row(first[0], cells)), []
    if not taken and (cells := _one_line(first[1], separator)):
        return Row(first[0], cells), []
    # A stray quote is part of its text, and must not swallow the rows below it.
    is_open = bool(taken) or first[1].count('"') % 2
    return Row(first[0], first[1].split(separator), "unclosed" if is_open else ""), taken


def _parsed(lines: Iterable[str], separator: str) -> list[str] | None:
    with suppress(csv.Error):
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    return None


def _one_line(line: str, separator: str) -> list[str] | None:
    """Parse one line, which may have spaces between a closing quote and the separator."""
    unpadded = re.sub(rf'" ++(?=[{separator}]|$)', '"', line)
    return _parsed([line], separator) or _parsed([unpadded], separator)


def _are_rows(first: Line, taken: list[Line | InputError], separator: str) -> bool:
    """Whether the lines between two quotes are rows of a TSV file with stray quotes."""
    lines = [line[1] for line in (first, *taken) if isinstance(line, tuple) and line[1]]
    tabs = first[1].count("\t") if separator == "\t" else -1
    return all(_BARE_ID.match(line) and line.count("\t") == tabs for line in lines)


def find_columns(header: Sequence[str], *wanted: Sequence[str]) -> list[int] | None:
    """Find a column for each set of names, ignoring case and punctuation. None if no header."""
    cells = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    columns = []
    for names in wanted:
        column = next((cells.index(name) for name in names if name in cells), None)
        if column is None:
            return None
        columns.append(column)
    return columns
