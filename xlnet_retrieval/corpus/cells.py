"""Cells of the small tables that hold queries, judgments and runs."""

import re
from collections.abc import Sequence

QUERY_ID_NAMES = ("queryid", "qid", "topicid", "topic", "id")

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def split_tabs(line: str) -> list[str]:
    """Split at tabs, and undo a spreadsheet's quoting.

    The csv module will not do: a query that opens a quote would swallow the lines below it.
    """
    cells = [cell.strip() for cell in line.split("\t")]
    if '"' not in line:
        return cells
    return [m[1].replace('""', '"') if (m := _QUOTED.fullmatch(cell)) else cell for cell in cells]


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
