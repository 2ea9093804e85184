"""Which lines are headings: those that the outline names, or else those set large or bold."""

import itertools
import re
from collections import defaultdict

from xlnet_retrieval.corpus.formats.pdf.layout import Bookmark, Line, Page, TextSpan, body_size

_MOST_LINES = 3
_LONGEST = 160
_LONGEST_BOLD = 80
_DEEPEST = 6
_WORD = re.compile(r"[^\W\d_]{2}")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
# The number before a heading, which either the page or the outline may lack.
_LABEL = re.compile(r"(?:[^\W\d]+ )?(?:\d+|[A-Z]|[IVXL]+)(?:\.\d+)*[.:)]?\s+")

LineRange = tuple[int, int]  # a heading's first line on its page, and the line after its last


def mark_headings(pages: list[Page], outline: list[Bookmark]) -> None:
    """Make each heading one line, with a level."""
    bookmarks: defaultdict[int, list[Bookmark]] = defaultdict(list)
    for bookmark in outline:
        bookmarks[bookmark.page].append(bookmark)
    places = {number: _locate(pages[number].lines, marks) for number, marks in bookmarks.items()}
    found = sum(place is not None for some in places.values() for place in some)
    # An outline of page numbers or of merged files' names says less than the type does.
    if (found < 2 or found < len(outline) / 3) and _mark_by_type(pages):
        return
    for number, marks in bookmarks.items():
        _mark_outline(pages[number], marks, places[number])


def _keys(text: str) -> set[str]:
    """Normalize a heading for matching, both with and without its number."""
    label = _LABEL.match(text)
    forms = (text, text[label.end() :]) if label else (text,)
    return {_NOT_ALPHANUMERIC.sub("", form).casefold() or form for form in forms}


def _locate(lines: list[Line], bookmarks: list[Bookmark]) -> list[LineRange | None]:
    """Find each bookmark's title among a page's lines."""
    texts = [line.text for line in lines]
    index: defaultdict[str, list[LineRange]] = defaultdict(list)
    for start, line in enumerate(lines):
        keys = _keys(line.spans[0].text) if len(line.spans) > 1 else set()  # a name and its gloss
        for end in range(start + 1, min(start + _MOST_LINES, len(lines)) + 1):
            text = " ".join(texts[start:end])
            if end > start + 1 and (len(text) > _LONGEST or line.size > 1.5 * lines[end - 1].size):
                break
            for key in keys | _keys(text):
                index[key].append((start, end))
            keys = set()
    places: list[LineRange | None] = []
    taken: set[int] = set()
    for bookmark in bookmarks:
        matches = (place for key in _keys(bookmark.title) for place in index.get(key, ()))
        free = [place for place in matches if taken.isdisjoint(range(*place))]
        best = min(free, key=lambda place: _match_cost(lines, place, bookmark), default=None)
        taken.update(range(*best) if best else ())
        places.append(best)
    return places


def _match_cost(lines: list[Line], place: LineRange, bookmark: Bookmark) -> tuple[float, ...]:
    """Rank a match for a bookmark. Large, bold type near the bookmark's target costs least."""
    first, last = lines[place[0]], lines[place[1] - 1]
    distance = 0 if bookmark.y is None else abs(bookmark.y - first.y) // 100
    return -min(first.size, 1.5 * last.size) // 2, distance, not first.bold, *place


def _mark_outline(page: Page, bookmarks: list[Bookmark], places: list[LineRange | None]) -> None:
    """Turn a page's bookmarks into headings. A title that the page lacks is inserted."""
    before: defaultdict[int, list[Line]] = defaultdict(list)
    replaced = {index for place in places if place for index in range(*place)}
    for bookmark, place in zip(bookmarks, places, strict=True):
        if place:
            before[place[0]].append(_heading(page.lines[slice(*place)], bookmark.level))
        elif page.lines:
            y = page.top if bookmark.y is None or page.is_recognized else bookmark.y
            below = (n for n, line in enumerate(page.lines) if line.y <= y + 1)
            title = Line([TextSpan(bookmark.title, 0, 0)], y, 10, level=bookmark.level)
            before[next(below, len(page.lines))].append(title)
    lines = []
    for index, line in enumerate(page.lines):
        lines += before[index] + ([] if index in replaced else [line])
    page.lines = lines + before[len(page.lines)]


def _heading(lines: list[Line], level: int) -> Line:
    span = TextSpan("\n".join(line.text for line in lines), lines[0].left, lines[0].right)
    return Line([span], lines[-1].y, lines[-1].size, level=level)


def _mark_by_type(pages: list[Page]) -> bool:
    """Mark short runs of large or bold lines, with a level for each size. Say if any were found."""
    body, headings = body_size(pages), []
    for page in (page for page in pages if not page.is_recognized):
        runs, page.lines = _runs(page.lines), []
        for run in runs:
            above = page.lines[-1] if page.lines else None
            if _is_heading(run, above, body):
                headings.append(_heading(run, 1))
                page.lines.append(headings[-1])
            else:
                page.lines += run
    sizes = sorted({round(heading.size) for heading in headings}, reverse=True)
    for heading in headings:
        heading.level = min(sizes.index(round(heading.size)) + 1, _DEEPEST)
    return bool(headings)


def _runs(lines: list[Line]) -> list[list[Line]]:
    """Group lines that follow each other closely in the same type."""
    runs = [[line] for line in lines[:1]]
    for above, line in itertools.pairwise(lines):
        is_alike = (above.size, above.bold) == (line.size, line.bold)
        if is_alike and 0 < above.y - line.y < 1.5 * line.size:
            runs[-1].append(line)
        else:
            runs.append([line])
    return runs


def _is_heading(run: list[Line], above: Line | None, body: float) -> bool:
    first = run[0]
    if len(run) > _MOST_LINES or first.size < body or (first.size < 1.15 * body and not first.bold):
        return False
    text = " ".join(line.text for line in run)
    is_row = len(first.spans) > (2 if _LABEL.match(text) else 1)
    if is_row or len(text) > _LONGEST or text[-1] in ".,;" or not _WORD.search(text):
        return False
    if first.size >= 1.15 * body:
        return True
    stands_apart = above is None or not 0 <= above.y - first.y < 1.5 * first.size
    return stands_apart and len(text) <= _LONGEST_BOLD and not first.monospaced
