"""Text that stands side by side: columns of prose, and the cells of tables.

Most programs write a page in reading order, so that order is kept unless it crosses a gutter.
"""

import itertools
from collections import Counter
from dataclasses import replace
from functools import partial
from statistics import median

from xlnet_retrieval.corpus.formats.pdf.layout import Line, TextSpan

_MOST_GUTTERS = 4
_MOST_COLUMNS = 50
_TALLEST_CELL = 8  # ems


def in_reading_order(lines: list[Line]) -> list[Line]:
    """Put columns of prose one after the other, where they were written across the page."""
    starts = Counter(round(span.left) for line in lines for span in line.spans)
    edges = sorted(x for x, count in starts.most_common(_MOST_GUTTERS + 1) if count >= 2)
    for edge in edges[1:]:
        gutter, ordered = edge - 2, []
        for crosses, group in itertools.groupby(lines, partial(_crosses, gutter=gutter)):
            run = list(group)
            ordered += run if crosses else _split_at_gutter(run, gutter)
        lines = ordered
    return lines


def _crosses(line: Line, gutter: float) -> bool:
    return any(span.left < gutter < span.right for span in line.spans)


def _split_at_gutter(lines: list[Line], gutter: float) -> list[Line]:
    """Put the left column's lines before the right column's, if both are prose."""
    sides = [span.left >= gutter for line in lines for span in line.spans]
    returns = sum(before and not after for before, after in itertools.pairwise(sides))
    if returns < 2 and not (returns and sides[0] and not sides[-1]):
        return lines
    left: list[Line] = []
    right: list[Line] = []
    for line in lines:
        for side, is_right in ((left, False), (right, True)):
            if spans := [span for span in line.spans if (span.left >= gutter) == is_right]:
                side.append(replace(line, spans=spans))
    # Columns that were parted at an earlier gutter lie before the last jump upwards.
    jumps = [n for n in range(1, len(left)) if left[n].y > left[n - 1].y + left[n].size]
    widths = _prose_width(left[max(jumps, default=0) :]), _prose_width(right)
    is_beside = right[0].y > left[-1].y and left[0].y > right[-1].y
    return left + right if is_beside and min(widths) > 0.5 * max(widths) else lines


def _prose_width(lines: list[Line]) -> float:
    """Return a column's width if its lines look like wrapped prose, or else 0."""
    spans = [line.spans[0] for line in lines]
    width = median(span.right - span.left for span in spans)
    full = sum(len(span.text) >= 18 and span.right - span.left > 0.75 * width for span in spans)
    running = sum(span.text[0].isalpha() and not span.text[0].isupper() for span in spans)
    return width if len(spans) > 1 and full > 0.6 * len(spans) and running > 0.3 * len(spans) else 0


def gathered_rows(lines: list[Line]) -> list[Line]:
    """Make each row of a table one line with a span for each cell, and other lines one span."""
    lines = [_close_word_gaps(lines, index) for index in range(len(lines))]
    rows: list[Line] = []
    for index, line in enumerate(lines):
        last = rows[-1] if rows else None
        if last is None or line.level or last.level or _begins_column(lines, index):
            rows.append(line)
        elif _wraps_last_cell(last, line):
            cell, rest = last.spans[-1], line.spans[0]
            cell.text, cell.right = f"{cell.text}\n{rest.text}", max(cell.right, rest.right)
            last.spans += line.spans[1:]
            last.y = line.y
        elif line.left > last.right and -0.9 < (line.y - last.y) / line.size < _TALLEST_CELL:
            row = _first_cell(rows, line) if len(last.spans) == 1 else last
            row.spans += line.spans
            row.y, row.monospaced = line.y, False
        else:
            rows.append(line)
    return rows


def _begins_column(lines: list[Line], index: int) -> bool:
    """Whether a line is at the top of a column of prose, beside another one."""
    if index < 3 or lines[index].y - lines[index - 1].y < 1.5 * lines[index].size:
        return False
    sides = lines[index - 3 : index], lines[index : index + 3]
    widths = [_prose_width(side) for side in sides]
    is_plain = all(len(line.spans) == 1 for side in sides for line in side)
    return is_plain and min(widths) > 0.7 * max(widths)


def _close_word_gaps(lines: list[Line], index: int) -> Line:
    """Close the gaps of loosely set prose: the narrow ones that no neighbouring line shares."""
    line = lines[index]
    if len(line.spans) == 1 or line.monospaced:
        return line
    neighbours = lines[max(0, index - 1) : index] + lines[index + 1 : index + 2]
    starts = {round(span.left) + d for n in neighbours for span in n.spans[1:] for d in (-1, 0, 1)}
    gaps = list(itertools.pairwise(line.spans))
    is_sure = [b.left - a.right > 1.6 * line.size or round(b.left) in starts for a, b in gaps]
    is_sure = [sure and not line.level for sure in is_sure]
    # Centred cells and figures do not begin alike, but a gutter runs between their columns.
    if any(is_sure) and any(all(_shares_gap(other, *gap) for gap in gaps) for other in neighbours):
        return replace(line, spans=list(map(replace, line.spans)))
    spans = [replace(line.spans[0])]
    for span, sure in zip(line.spans[1:], is_sure, strict=True):
        if sure:
            spans.append(replace(span))
        else:
            spans[-1] = TextSpan(f"{spans[-1].text} {span.text}", spans[-1].left, span.right)
    return replace(line, spans=spans)


def _shares_gap(line: Line, before: TextSpan, after: TextSpan) -> bool:
    pairs = itertools.pairwise(line.spans[:_MOST_COLUMNS])
    return any(max(before.right, a.right) < min(after.left, b.left) for a, b in pairs)


def _wraps_last_cell(row: Line, line: Line) -> bool:
    if len(row.spans) == 1 or (row.monospaced and line.monospaced):
        return False
    is_under = abs(line.left - row.spans[-1].left) < 0.5 * line.size
    return is_under and 0 < row.y - line.y < 1.45 * line.size


def _first_cell(rows: list[Line], beside: Line) -> Line:
    """Join the last lines, which stand to the left of `beside`, into the first cell of a row."""
    while len(rows) > 1:
        above, below = rows[-2:]
        is_wrapped = abs(above.left - below.left) < 1 and 0 < above.y - below.y < 1.45 * below.size
        is_beside = above.right < beside.left and above.y < beside.y + 0.9 * beside.size
        if above.level or len(above.spans) > 1 or not (is_wrapped and is_beside):
            break
        text = f"{above.text}\n{rows.pop().text}"
        above.spans = [TextSpan(text, above.left, max(above.right, below.right))]
    return rows[-1]


def cells_of(rows: list[Line]) -> list[list[str]]:
    """List each row's cells, with empty ones where it skips some columns of the fullest rows.

    A row whose columns cannot be told is one cell, so that no figure gets a wrong heading.
    """
    width = max(len(row.spans) for row in rows)
    full = zip(*(row.spans for row in rows if len(row.spans) == width), strict=True)
    columns = [(min(c.left for c in cells), max(c.right for c in cells)) for cells in full]
    table = []
    for row in rows:
        cells = [span.text for span in row.spans]
        if len(cells) < width:
            places = [_column_of(span, columns) for span in row.spans if width <= _MOST_COLUMNS]
            placed = dict(zip(places, cells, strict=False))
            is_clear = len(placed) == len(cells) and None not in placed
            cells = [placed.get(n, "") for n in range(width)] if is_clear else [row.text]
        table.append(cells)
    return table


def _column_of(cell: TextSpan, columns: list[tuple[float, float]]) -> int | None:
    """Find the one column that a cell overlaps. None means several, or none."""
    found = [
        n for n, (left, right) in enumerate(columns) if left < cell.right and cell.left < right
    ]
    return found[0] if len(found) == 1 else None
