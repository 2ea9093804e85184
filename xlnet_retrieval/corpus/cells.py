"""From lines to rows of cells.

The csv module will not do: a text that opens a quote would swallow the rows below it.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xlnet_retrieval.corpus.decoding import Line
from xlnet_retrieval.errors import InputError

SEPARATORS = "\t,;|"

_OPENING = re.compile(r' *+"')
_INSIDE = re.compile(r'(?:[^"]++|"")*+')


class Row(NamedTuple):
    number: int  # of its first line
    cells: list[str]  # as written, less their quotes
    unclosed: bool  # a quote was opened and never closed


def split_line(line: str, separator: str) -> list[str]:
    """The trimmed cells of a row that has just one line."""
    cells = line.split(separator)
    if '"' in line:
        cells = _Splitter((), separator, 0).row((0, line)).cells
    return [cell.strip() for cell in cells]


def split_rows(
    lines: Iterable[Line | InputError], separator: str, longest: int
) -> Iterator[Row | InputError]:
    """A quoted cell may go on over several lines, up to `longest` characters."""
    splitter = _Splitter(lines, separator, longest)
    while (line := splitter.next_line()) is not None:
        yield line if isinstance(line, InputError) else splitter.row(line)


class _Splitter:
    def __init__(self, lines: Iterable[Line | InputError], separator: str, longest: int) -> None:
        self._lines, self._separator, self._longest = iter(lines), separator, longest
        self._returned: deque[Line | InputError] = deque()
        self._closing = re.compile(rf'" *+(?={re.escape(separator)}|\Z)')
        self._unclosed = False

    def next_line(self) -> Line | InputError | None:
        return self._returned.popleft() if self._returned else next(self._lines, None)

    def row(self, numbered: Line) -> Row:
        number, line = numbered
        if '"' not in line:
            return Row(number, line.split(self._separator), False)
        cells, at, self._unclosed = [], 0, False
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
        return Row(number, cells, self._unclosed)

    def _quoted(self, line: str, start: int) -> tuple[str, str, int] | None:
        """The cell's text, the line on which it ends, and where."""
        parts: list[str] = []
        taken: list[Line | InputError] = []
        size, first = 0, line
        while (inside := _INSIDE.match(line, start)) is not None:
            parts.append(inside[0])
            if inside.end() < len(line):
                closing = self._closing.match(line, inside.end())
                if closing and not (taken and self._are_rows(first, taken)):
                    return "\n".join(parts).replace('""', '"'), line, closing.end()
                self._unclosed |= bool(taken)
                break
            size += len(inside[0]) + 1
            following = self.next_line() if size <= self._longest else None
            if following is not None:
                taken.append(following)
            if not isinstance(following, tuple):
                self._unclosed = True
                break
            line, start = following[1], 0
        self._returned.extendleft(reversed(taken))
        return None

    def _are_rows(self, first: str, taken: list[Line | InputError]) -> bool:
        """Most TSV is never quoted, so a stray quote may meet another some rows further down."""
        if self._separator != "\t" or "\t" not in first:
            return False
        lines = [line[1] for line in taken if isinstance(line, tuple) and line[1]]
        # The last line of a truly quoted cell has no tab before its closing quote.
        whole = all(line.count("\t") == first.count("\t") for line in lines)
        return whole and "\t" in lines[-1].partition('"')[0]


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
