"""From lines to rows of cells.

The csv module will not do: a text that opens a quote would swallow the rows below it.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from xlnet_retrieval.corpus.decoding import Line
from xlnet_retrieval.errors import InputError

SEPARATORS = "\t,;|"

_OPENING = re.compile(r' *+"')
_INSIDE = re.compile(r'(?:[^"]++|"")*+')
_BARE_ID = re.compile(r'[^\s"]++\t')
_LEAST_LINE_COST = 10  # characters, since even an empty line takes memory

Problem = Literal["", "unclosed", "oversize"]


class Row(NamedTuple):
    number: int  # of its first line
    cells: list[str]  # as written, less their quotes
    problem: Problem  # of a quoted cell


def split_line(line: str, separator: str) -> list[str]:
    """The trimmed cells of a row that has just one line."""
    cells = line.split(separator)
    if '"' in line:
        cells = _Splitter((), separator, 0).row((0, line)).cells
    return [cell.strip() for cell in cells]


def split_rows(
    lines: Iterable[Line | InputError], separator: str, longest: int
) -> Iterator[Row | InputError]:
    """Split lines into rows. A quoted cell may span lines, up to `longest` characters."""
    splitter = _Splitter(lines, separator, longest)
    while (line := splitter.next_line()) is not None:
        yield line if isinstance(line, InputError) else splitter.row(line)


class _Splitter:
    def __init__(self, lines: Iterable[Line | InputError], separator: str, longest: int) -> None:
        self._lines, self._separator, self._longest = iter(lines), separator, longest
        self._returned: deque[Line | InputError] = deque()
        self._closing = re.compile(rf'" *+(?={re.escape(separator)}|\Z)')
        self._problem: Problem = ""

    def next_line(self) -> Line | InputError | None:
        return self._returned.popleft() if self._returned else next(self._lines, None)

    def row(self, numbered: Line) -> Row:
        number, line = numbered
        if '"' not in line:
            return Row(number, line.split(self._separator), "")
        cells, at, self._problem = [], 0, ""
        while at <= len(line):
            opening = _OPENING.match(line, at)
            if opening and (quoted := self._quoted(line, opening.end())):
                cell, line, end = quoted
            else:  # a quote that does not close the cell is part of its text
                end = line.find(self._separator, at)
                end = len(line) if end < 0 else end
                cell = line[at:end]
            cells.append(cell)
            at = end + 1
        return Row(number, cells, self._problem)

    def _quoted(self, first: str, start: int) -> tuple[str, str, int] | None:
        """The cell's text, the line on which it ends, and where."""
        line, end = first, _quote_end(first, start)
        opening, size = line[start:end], end - start
        taken: list[Line] = []
        while end == len(line):
            following = self.next_line()
            if not isinstance(following, tuple):
                self._returned.extendleft([following] if following else [])
                break
            taken.append(following)
            line, end = following[1], _quote_end(following[1], 0)
            size += end + 1 if end >= _LEAST_LINE_COST else _LEAST_LINE_COST
            if size > self._longest:
                if self._are_rows(first, taken):
                    break
                self._problem = "oversize"
                return "", *self._pass_cell(line, end)
        closing = self._closing.match(line, end)
        if closing and not (taken and self._are_rows(first, taken)):
            parts = [opening, *(text for _, text in taken[:-1]), line[:end]] if taken else [opening]
            return "\n".join(parts).replace('""', '"'), line, closing.end()
        if taken or end == len(line):
            self._problem = "unclosed"
        self._returned.extendleft(reversed(taken))
        return None

    def _pass_cell(self, line: str, end: int) -> tuple[str, int]:
        """Go to the end of a cell that is too large, so that its lines are not taken for rows."""
        while end == len(line) and (following := self.next_line()) is not None:
            if isinstance(following, tuple) and '"' in following[1]:
                line, end = following[1], _quote_end(following[1], 0)
        return line, end + 1

    def _are_rows(self, first: str, taken: list[Line]) -> bool:
        """Whether the lines between two quotes are rows of a TSV file with stray quotes."""
        lines = [first, *(line for _, line in taken if line)]
        tabs = first.count("\t") if self._separator == "\t" else -1
        return all(_BARE_ID.match(line) and line.count("\t") == tabs for line in lines)


def _quote_end(line: str, start: int) -> int:
    """Where the next quote stands that is not doubled, or the line's end."""
    if '"' not in line:
        return len(line)
    inside = _INSIDE.match(line, start)
    assert inside is not None
    return inside.end()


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
