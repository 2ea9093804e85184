"""Finding a table's separator and header, below whatever title a spreadsheet has put on top."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from xlnet_retrieval.corpus.decoding import Line
from xlnet_retrieval.corpus.formats.records.cells import SEPARATORS, Row, filled_rows
from xlnet_retrieval.corpus.formats.records.fields import Roles

_TOP_LINES = 30
_LONGEST_HEADER = 100_000
# Three words, or a phrase in a script that has no spaces.
_PROSE = re.compile(r"[^\W\d]\W{0,2}\s\W?[^\W\d]++\W{0,2}\s\W?[^\W\d]|[^\x00-\u0e00]{6}")


@dataclass(frozen=True)
class Dialect:
    """How one file writes its table."""

    separator: str
    names: list[str]
    header: int = 0  # the number of the header's last line, or 0 for none


def find_header(lines: Sequence[Line], roles: Roles) -> Dialect | None:
    """Find the header: the row near the top with the most known names of id, text and title."""
    best, best_score = None, (0, 0)
    top = [line for line in lines if line[1].strip()][:_TOP_LINES]
    end = top[-1][0] if top else 0
    opening = [(number, line[:_LONGEST_HEADER]) for number, line in lines if number <= end]
    for separator in SEPARATORS:
        widest = 0
        rows = filled_rows(opening, separator)
        for row, below in zip_longest(rows, rows[1:]):
            cells = column_names(row.cells)
            width = sum(map(bool, cells))
            named = [bool(role.keys(cells)) for role in (roles.id, roles.title, *roles.texts)]
            # A data row may hold the word "text", so one known name counts only in the top row.
            weak = sum(named) == 1 and not roles.texts[0].chosen
            is_unlikely = weak and (widest >= width or _opens_a_series(row, below))
            if any(named[2:]) and not is_unlikely and (sum(named), width) > best_score:
                best, best_score = (
                    Dialect(separator, cells, _last_line(row)),
                    (sum(named), width),
                )
            widest = max(widest, width)
    if best and best_score[1] == 1 and len(best.names) == 1:
        if any("\t" in line.strip() for _, line in top):
            return None  # one word above a table is its title
        return Dialect(",", best.names, best.header)
    return best


def find_unknown_header(lines: Sequence[Line]) -> Dialect | None:
    """Find a header with none of the usual names: a full row of labels above a column of prose."""
    separator = likeliest_separator(lines)
    rows = filled_rows(lines, separator, _LONGEST_HEADER)[:_TOP_LINES]
    widths = [sum(map(bool, column_names(row.cells))) for row in rows]
    # A title above the table fills fewer cells, and so does a header above an unnamed index.
    full = (
        n for n, width in enumerate(widths) if width >= max(min(2, max(widths)), max(widths) - 1)
    )
    start = next(full, len(rows))
    if start + 1 >= len(rows) or _opens_a_series(rows[start], rows[start + 1]):
        return None
    names = column_names(rows[start].cells)
    columns = zip_longest(*(row.cells for row in rows[start + 1 :]), fillvalue="")
    above_prose = [name for name, cells in zip(names, columns, strict=False) if is_prose(cells)]
    if not above_prose or any(is_prose([name]) and name[-1] not in "?:" for name in above_prose):
        return None
    return Dialect(separator, names, _last_line(rows[start]))


def is_prose(cells: Sequence[str]) -> bool:
    """Whether a column holds sentences or phrases, as against names, codes and numbers."""
    filled = [cell for cell in cells if cell.strip()]
    return 3 * sum(bool(_PROSE.search(cell, 0, 500)) for cell in filled) >= len(filled) > 0


def _last_line(row: Row) -> int:
    return row.number + sum(cell.count("\n") for cell in row.cells)


def column_names(cells: Sequence[str]) -> list[str]:
    """Trim headings, and join those that are broken over several lines."""
    return [" ".join(filter(None, map(str.strip, cell.split("\n")))) for cell in cells]


def _opens_a_series(row: Row, below: Row | None) -> bool:
    """Whether a row opens a series of ids, as `q1` does above `q2`, and so is no header."""
    shapes = [re.sub(r"\d+", "0", each.cells[0].strip()) for each in (row, below or row)]
    return "0" in shapes[0] and shapes[0] == shapes[1]


def first_rows(lines: Sequence[Line], separator: str) -> list[list[str]]:
    rows = filled_rows(lines, separator, _LONGEST_HEADER)[:_TOP_LINES]
    return [[cell.strip() for cell in row.cells] for row in rows]


def likeliest_separator(lines: Sequence[Line], least: int = 2) -> str:
    """Choose the separator that cuts most rows into equally many cells, `least` or more."""

    def evenness(separator: str) -> tuple[float, int]:
        widths = [len(cells) for cells in first_rows(lines, separator)]
        usual = max((width for width in widths if width >= least), key=widths.count, default=0)
        share = widths.count(usual) / max(1, len(widths))
        return (2 if separator == "\t" and share > 0.5 else share), separator != ","

    return max(SEPARATORS, key=evenness)


def opens_with_id(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and bool(re.fullmatch(r"\S{1,200}", cells[0]))
