"""From scored passages to excerpts that can be read alone.

A stored passage is a few dozen tokens, cut by length. What is shown is the paragraph, list item or
table row around it, and beside a short one its likelier neighbour. P passages of a document.
"""

import re
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.search.passages.outline import Outline
from xlnet_retrieval.text import ROW_OR_CODE, SENTENCE_GAP, widen

SHORT, LONG = 370, 750  # characters: an excerpt grows while it is short, unless it would be long
_GAP = 4  # the white space around an excerpt
_LONGEST_LINE = 1200  # of a table or of code, which is otherwise shown whole
_SHORT_LINE = 160  # which is cut only where a sentence ends
_BLOCK_BREAK = re.compile(
    r"""
      \n [^\S\n]* \n \s*                          # a blank line,
    | \n (?= [ ]* (?: [-*+•] | \d+[.)] ) [ ] )     # a list's next item,
    | \n (?= \| | [^\n\t]*+\t )                   # a table's next row,
    | (?<=[.!?:。！？]) [ ]* \n (?! [a-z] )         # or a line that ends where a sentence does
    """,
    re.VERBOSE,
)

Span = tuple[int, int]


class Excerpt(NamedTuple):
    start: int
    end: int
    score: float
    match: int  # the last character of the passage that it grew from
    place: int  # of that passage, from 0 in the document


@dataclass(frozen=True)
class Layout:
    """A document's text, with the places that an excerpt does not cross."""

    text: str
    spans: np.ndarray  # (P, 2) of the stored passages
    outline: Outline
    page_starts: Sequence[int] = ()


def excerpts(
    layout: Layout,
    scores: np.ndarray,
    context: int = 0,
    holding: dict[int, Span] | None = None,
    page_score: Callable[[str], int] = len,
    rest: Iterable[int] = (),
) -> Iterator[Excerpt]:
    """Yield excerpts, best first and never overlapping, from the passages' (P,) scores.

    A passage with a score of minus infinity is shown only as another's neighbour, unless it is in
    `rest`, which follows with the lowest score. With `holding`, the others each have there a span
    to hold. A passage that crosses a page break is cut there: the part with the best `page_score`
    takes its turn, and the others come last.
    """
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > -np.inf)].tolist()
    lowest = float(scores[order[-1]])
    taken: list[Span] = []
    put_off: list[tuple[int, Span]] = []

    def shown(place: int, seed: Span, score: float) -> Iterator[Excerpt]:
        at = bisect_right(taken, (sum(seed) // 2, len(layout.text) + 1))
        floor = taken[at - 1][1] if at else 0
        ceiling = taken[at][0] if at < len(taken) else len(layout.text)
        start, end = max(seed[0], floor), min(seed[1], ceiling)
        if taken and ceiling - floor < context + _GAP:  # a sliver between two that are shown
            return
        if (start, end) == seed or (not holding and 2 * (end - start) > seed[1] - seed[0]):
            span = _grown(layout, scores, place, (start, end), (floor, ceiling), context)
            if span[0] < span[1]:
                insort(taken, span)
                yield Excerpt(*span, score, end - 1, place)

    for place in chain(order, rest):
        score = max(float(scores[place]), lowest)
        if holding:
            yield from shown(place, holding[place], score)
        else:
            parts = _by_page(layout, *layout.spans[place].tolist())
            if len(parts) > 1:
                parts.sort(key=lambda part: -page_score(layout.text[slice(*part)]))
            put_off += [(place, part) for part in parts[1:]]
            yield from shown(place, parts[0], score) if parts else ()
    for place, part in put_off:
        yield from shown(place, part, lowest)


def _by_page(layout: Layout, start: int, end: int) -> list[Span]:
    pages = layout.page_starts
    breaks = pages[bisect_right(pages, start) : bisect_left(pages, end)]
    parts = (_trimmed(layout.text, *part) for part in pairwise((start, *breaks, end)))
    return [(first, last) for first, last in parts if first < last]


def _grown(
    layout: Layout, scores: np.ndarray, place: int, seed: Span, free: Span, context: int
) -> Span:
    """Grow a seed within the `free` text, its page and its section. `context` may pass headings."""
    text = layout.text
    page = _within(_around(layout.page_starts, seed, len(text)), free)
    stored = layout.spans[place].tolist()
    # A passage may begin with the headings above its own, and they stay with it.
    room = _within(
        _around(layout.outline.starts, (min(stored[0], seed[0]), seed[1]), len(text)), page
    )
    span = _whole(text, seed, room)
    while span[1] - span[0] < SHORT:
        before = bisect_left(layout.spans[:, 0], span[0]) - 1
        after = bisect_right(layout.spans[:, 1], span[1])
        sides = [at for at in (after, before) if 0 <= at < len(scores)]
        for side in sorted(sides, key=lambda at: -scores[at]):
            first, last = layout.spans[side].tolist()
            wider = _whole(text, _within((min(first, span[0]), max(last, span[1])), room), room)
            if span[1] - span[0] < wider[1] - wider[0] <= LONG:
                span = wider
                break
        else:
            break
    return _trimmed(text, *_within(widen(text, *span, context), page)) if context else span


def _whole(text: str, span: Span, room: Span) -> Span:
    """The blocks that hold a span if they are not long, or else its whole sentences or lines."""
    span = _trimmed(text, *span)
    floor, ceiling = max(room[0], span[0] - LONG), min(room[1], span[1] + LONG)
    start = _block_start(text, floor, span)
    following = _next_break(text, span[1], ceiling + _LONGEST_LINE)
    end = min(following.start(), ceiling) if following else ceiling
    if end - start > LONG:
        first, last = widen(text, *span, 0)
        start, end = _within((_cut_line(text, first)[0], _cut_line(text, last)[1]), (start, end))
        # Look only nearby, since a whole document may be one line.
        line = text.rfind("\n", max(span[0] - _LONGEST_LINE, 0), span[0]) + 1
        if span[0] - line < _LONGEST_LINE // 2 and ROW_OR_CODE.match(text, line, span[1]):
            start = max(line, room[0])
        line_end = text.find("\n", span[1], start + _LONGEST_LINE + 1)
        line_end = len(text) if line_end < 0 else line_end
        if line_end - start <= _LONGEST_LINE:
            line = text.rfind("\n", 0, span[1]) + 1
            end = min(line_end, room[1]) if ROW_OR_CODE.match(text, line, line_end) else end
    return _trimmed(text, start, end)


def _cut_line(text: str, at: int) -> Span:
    """The short line that `at` would cut where no sentence ends, as in code, or else (at, at)."""
    start = text.rfind("\n", max(at - _SHORT_LINE, 0), at) + 1
    end = text.find("\n", at, at + _SHORT_LINE)
    if not 0 <= end - start <= _SHORT_LINE:
        return at, at
    ends_a_sentence = SENTENCE_GAP.match(text, start + len(text[start:at].rstrip()))
    return (at, at) if ends_a_sentence else (start, end)


def _block_start(text: str, floor: int, span: Span) -> int:
    """Where the last block before a span begins, or else `floor`."""
    line_end = span[0]
    while (line_end := text.rfind("\n", floor, line_end)) >= 0:
        if found := _break_at(text, line_end, floor, span[1]):
            return found.end()
    return floor


def _next_break(text: str, start: int, end: int) -> re.Match[str] | None:
    while (line_end := text.find("\n", start, end)) >= 0:
        if found := _break_at(text, line_end, start, end):
            return found
        start = line_end + 1
    return None


def _break_at(text: str, line_end: int, start: int, end: int) -> re.Match[str] | None:
    """Try `_BLOCK_BREAK` at the end of one line, which is far quicker than searching for it."""
    spaces = line_end
    while spaces > start and text[spaces - 1] == " ":
        spaces -= 1
    found = _BLOCK_BREAK.match(text, spaces, end)
    return _BLOCK_BREAK.match(text, line_end, end) if not found and spaces < line_end else found


def _around(starts: Sequence[int], span: Span, length: int) -> Span:
    """The pages or sections that a span touches."""
    first, last = bisect_right(starts, span[0]), bisect_left(starts, span[1])
    return starts[first - 1] if first else 0, starts[last] if last < len(starts) else length


def _within(span: Span, room: Span) -> Span:
    return max(span[0], room[0]), min(span[1], room[1])


def _trimmed(text: str, start: int, end: int) -> Span:
    part = text[start:end]
    return (
        (end - len(part.lstrip()), start + len(part.rstrip())) if part.strip() else (start, start)
    )
