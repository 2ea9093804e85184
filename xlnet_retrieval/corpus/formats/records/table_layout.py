"""Finding a table's separator and header, below whatever title a spreadsheet has put on top."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from xlnet_retrieval.corpus.decoding import Line
from xlnet_retrieval.corpus.formats.records.cells import SEPARATORS, Row, split_rows
from xlnet_retrieval.corpus.formats.records.fields import Roles

_TOP_LINES = 30
_LONGEST_HEADER = 100_000


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    header: int = 0  # the number of the header's last line, or 0 for none


def find_header(lines: Sequence[Line], roles: Roles) -> Layout | None:
    """The row near the top that names the most of id, text and title."""
    best, best_score = None, (0, 0)
    top = [line for line in lines if line[1].strip()][:_TOP_LINES]
    end = top[-1][0] if top else 0
    head = [(number, line[:_LONGEST_HEADER]) for number, line in lines if number <= end]
    for separator in SEPARATORS:
        widest = 0
        rows = [row for row in split_rows(head, separator, sys.maxsize) if isinstance(row, Row)]
        rows = [row for row in rows if any(map(str.strip, row.cells))]
        for row, below in zip_longest(rows, rows[1:]):
            cells = column_names(row.cells)
            width = sum(map(bool, cells))
            named = [bool(role.keys(cells)) for role in (roles.id, roles.title, *roles.texts)]
            # A row may hold the word "text" too. Only a title can stand above such a weak header.
            weak = sum(named) == 1 and not roles.texts[0].chosen
            doubtful = weak and (widest >= width or _opens_a_series(row, below))
            if any(named[2:]) and not doubtful and (sum(named), width) > best_score:
                last_line = row.number + sum(cell.count("\n") for cell in row.cells)
                best, best_score = Layout(separator, cells, last_line), (sum(named), width)
            widest = max(widest, width)
    if best and best_score[1] == 1 and len(best.names) == 1:
        if any("\t" in line.strip() for _, line in top):
            return None  # one word above a table is its title
        return Layout(",", best.names, best.header)
    return best


def column_names(cells: Sequence[str]) -> list[str]:
    """Trim headings, and join those that are broken over several lines."""
    return [" ".join(filter(None, map(str.strip, cell.split("\n")))) for cell in cells]


def _opens_a_series(row: Row, below: Row | None) -> bool:
    """Whether a row opens a series of ids, as `q1` does above `q2`, and so is no header."""
    shapes = [re.sub(r"\d+", "0", each.cells[0].strip()) for each in (row, below or row)]
    return "0" in shapes[0] and shapes[0] == shapes[1]


def first_rows(lines: Sequence[Line], separator: str) -> list[list[str]]:
    rows = split_rows(lines, separator, _LONGEST_HEADER)
    trimmed = ([cell.strip() for cell in row.cells] for row in rows if isinstance(row, Row))
    return [cells for cells in trimmed if any(cells)][:_TOP_LINES]


def likeliest_separator(lines: Sequence[Line]) -> str:
    """Choose the separator that cuts most rows into equally many cells, preferring tabs."""

    def evenness(separator: str) -> tuple[float, int]:
        widths = [len(cells) for cells in first_rows(lines, separator)]
        usual = max((width for width in widths if width > 1), key=widths.count, default=0)
        share = widths.count(usual) / max(1, len(widths))
        return (2 if separator == "\t" and share > 0.5 else share), separator != ","

    return max(SEPARATORS, key=evenness)


def opens_with_id(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and bool(re.fullmatch(r"\S{1,200}", cells[0]))
