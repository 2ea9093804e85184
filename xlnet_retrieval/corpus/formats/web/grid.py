"""A table's cells, each put in its column."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

_REPEATED_LENGTH = 100  # a longer cell stands only in the first of the rows that it spans


class Cell(NamedTuple):
    text: str
    columns: int = 1
    rows: int = 1


def grid(rows: Sequence[Sequence[Cell]]) -> Iterator[list[str]]:
    """Yield each row with a text for every column, up to its last cell.

    A cell that spans rows is repeated in each, so that a row makes sense alone.

    >>> list(grid([[Cell("a", rows=2), Cell("b", columns=2), Cell("c")], [Cell("d")]]))
    [['a', 'b', '', 'c'], ['a', 'd']]
    """
    # Past this many slots, spans are ignored, or a few bytes could ask for a vast grid.
    allowance = 2000 + 20 * sum(map(len, rows))
    above: dict[int, tuple[str, int]] = {}  # by column: the text, and the row after its last
    for number, cells in enumerate(rows):
        above = {at: held for at, held in above.items() if held[1] > number and allowance > 0}
        slots, column = {at: text for at, (text, _) in above.items()}, 0
        for text, width, height in cells:
            while column in slots:
                column += 1
            for shown in [text, *[""] * (width - 1 if width < allowance else 0)]:
                slots[column] = shown
                if height > 1:
                    above[column] = (shown * (len(shown) <= _REPEATED_LENGTH), number + height)
                column += 1
                allowance -= 1
        row = [slots.get(at, "") for at in range(max(slots, default=-1) + 1)]
        allowance -= len(row) - column
        if cells:
            yield row
