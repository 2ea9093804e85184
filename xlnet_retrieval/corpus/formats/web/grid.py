"""A table's cells, each put in its column."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

_REPEATED_LENGTH = 100  # a longer cell stands only in the first of the rows that it spans


class Cell(NamedTuple):
    text: str
    columns: int = 1
    rows: int = 1


def grid(rows: Sequence[Sequence[Cell]], count: Callable[[int], object]) -> Iterator[list[str]]:
    """Yield each row with a text for every column, up to its last cell.

    A cell that spans rows is repeated in each, so that a row makes sense alone. `count` is told
    how many characters each row's spans will add, and may raise.

    >>> list(grid([[Cell("a", rows=2), Cell("b", columns=2), Cell("c")], [Cell("d")]], int))
    [['a', 'b', '', 'c'], ['a', 'd']]
    """
    above: dict[int, tuple[str, int]] = {}  # by column: the text, and the row after its last
    for number, cells in enumerate(rows):
        above = {at: held for at, held in above.items() if held[1] > number}
        slots, column = {at: text for at, (text, _) in above.items()}, 0
        carried = max(slots, default=0) + sum(map(len, slots.values()))
        count(carried + sum(cell.columns for cell in cells))
        for text, width, height in cells:
            while column in slots:
                column += 1
            for shown in [text, *[""] * (width - 1)]:
                slots[column] = shown
                if height > 1:
                    above[column] = (shown * (len(shown) <= _REPEATED_LENGTH), number + height)
                column += 1
        if cells:
            yield [slots.get(at, "") for at in range(max(slots) + 1)]
