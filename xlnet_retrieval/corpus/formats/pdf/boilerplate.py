"""A PDF's boilerplate: running headers, page numbers, contents and indexes."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from xlnet_retrieval.corpus.formats.pdf.layout import Line, Page, body_size, words_of

_BAND = 0.2  # of the page's height, at its top and its bottom
_LONGEST_RUNNING_LINE = 200
_FRONT_MATTER = 60  # pages by which a printed number may differ from a page's place
_ROMAN = r"(?=[ivxl])(?:xl|l?x{0,3})(?:ix|iv|v?i{0,3})"
_NUMBER = re.compile(r"(?<!\d)\d{1,5}(?!\d)")
_PAGE_NUMBER = re.compile(
    rf"[-–—\[(]? ?(page |p\. ?)?(\d{{1,5}}|{_ROMAN})( ?(?:/|of) ?\d+)? ?[-–—\])]?", re.IGNORECASE
)
_PAGES = rf"(?:\d{{1,5}}|{_ROMAN})(?:(?:, ?|[-–])\d{{1,5}})*,?"
_DOTTED = re.compile(rf"(?:(?:[.·_] ?){{3}}|… ?) ?({_PAGES})$")
_UNDOTTED = re.compile(rf"(?:^|[ ,])({_PAGES})$")
_LISTING_TITLE = re.compile(r"(?:table of )?contents|(?:\w+ )?index|list of \w+", re.IGNORECASE)
_LONGEST_ENTRY = 400


@dataclass(frozen=True)
class _Candidate:
    """A line that stands apart at the top or the bottom of a page."""

    page: int
    line: Line
    slot: tuple[bool, int]  # whether it is at the top, and roughly how far from that edge
    is_alone: bool  # the page has nothing further in


def drop_running_lines(pages: list[Page]) -> str:
    """Remove running headers, footers and page numbers. Return the header of most pages, if any."""
    largest = 1.25 * body_size(pages)
    candidates = [
        candidate
        for number, page in enumerate(pages)
        for candidate in _candidates(number, page)
        if candidate.line.size <= largest or page.is_recognized
    ]
    patterns: defaultdict[object, list[_Candidate]] = defaultdict(list)
    for candidate in candidates:
        for pattern in _patterns(candidate):
            patterns[candidate.slot, pattern].append(candidate)
    running = {c.line for c in candidates if _is_page_number(c)}
    for alike in patterns.values():
        if len({c.page for c in alike if not c.is_alone}) >= (2 if len(pages) <= 4 else 3):
            running.update(c.line for c in alike)
    # If nearly all lines at one height are running lines, so are the rest, as in a short chapter.
    found = Counter(c.slot for c in candidates if c.line in running)
    slots = Counter(c.slot for c in candidates)
    usual = {slot for slot, count in found.items() if count >= max(10, 0.9 * slots[slot])}
    running.update(c.line for c in candidates if c.slot in usual)
    for page in pages:
        page.lines = [line for line in page.lines if line not in running]
    headers = Counter(c.line.text for c in candidates if c.slot[0] and c.line in running)
    return next((text for text, n in headers.most_common(1) if n > max(1, len(pages) / 2)), "")


def _candidates(number: int, page: Page) -> Iterator[_Candidate]:
    if page.is_scan:  # a stamp may be its only text
        return
    band = _BAND * (page.top - page.bottom)
    for is_top, edge in ((True, page.top), (False, page.bottom)):
        lines = sorted(page.lines, key=lambda line: line.y, reverse=is_top)
        apart = 0  # how many lines lie beyond a gap, within three lines of the edge
        for count, line in enumerate(lines[:6], 1):
            if abs(line.y - edge) > band or abs(line.y - lines[0].y) > 3 * line.size:
                break
            if count == len(lines) or abs(lines[count].y - line.y) > 1.7 * line.size:
                apart = count
                break
        for line in lines[:apart]:
            if len(line.text) <= _LONGEST_RUNNING_LINE:
                slot = is_top, round(abs(line.y - edge) / 6)
                yield _Candidate(number, line, slot, apart == len(lines))


def _patterns(candidate: _Candidate) -> Iterator[object]:
    """Yield keys that a running line shares across pages: its text, or its page number's offset."""
    line, text = candidate.line, candidate.line.text
    yield text
    for number in _NUMBER.finditer(text):
        step = int(number[0]) - candidate.page
        if abs(step) <= _FRONT_MATTER or _PAGE_NUMBER.fullmatch(text):
            yield text[: number.start()], text[number.end() :], step
    if len(line.spans) > 1:  # a chapter's name, with the page number far to one side
        for span, neighbour in (line.spans[:2], line.spans[:-3:-1]):
            gap = max(span.left - neighbour.right, neighbour.left - span.right)
            if gap > 3 * line.size and _NUMBER.fullmatch(span.text):
                yield int(span.text) - candidate.page
            elif gap > 3 * line.size and re.fullmatch(_ROMAN, span.text):
                yield neighbour.text, _ROMAN


def _is_page_number(candidate: _Candidate) -> bool:
    """Whether a line is a page number on its own evidence."""
    found = _PAGE_NUMBER.fullmatch(candidate.line.text)
    if not found or (candidate.is_alone and not candidate.page):
        return False
    is_roman = found[2].isalpha() and found[2].islower()
    return bool(found[1]) or is_roman or found[2] == str(candidate.page + 1)


def drop_listings(pages: list[Page]) -> None:
    """Remove the entries of tables of contents and of indexes.

    A price list looks the same, so entries go only where their numbers could be pages and their
    words stand elsewhere in the document.
    """
    listings: dict[int, list[Line]] = {}
    for number, page in enumerate(pages):
        if lines := _listing(page.lines, len(pages), follows=number - 1 in listings):
            listings[number] = lines
    if not listings:
        return
    listed = {line for lines in listings.values() for line in lines}
    known: set[str] = set()
    for page in pages:
        known.update(words_of(" ".join(line.text for line in page.lines if line not in listed)))
    for number, lines in listings.items():
        repeated = [line for line in lines if known.issuperset(words_of(_entry_name(line.text)))]
        if len(repeated) >= 0.7 * len(lines):
            gone = {*repeated, *(line for line in lines if _DOTTED.search(line.text))}
            gone.update(line for line in pages[number].lines if len(line.text) == 1)  # A, B, C
            kept = (line for line in pages[number].lines if line not in gone)
            pages[number].lines = [line for line in kept if not _LISTING_TITLE.fullmatch(line.text)]


def _listing(lines: list[Line], page_count: int, follows: bool) -> list[Line]:
    """Find the lines of a page that look like entries of a table of contents or an index."""
    texts = [line.text for line in lines]
    entries = [n for n, text in enumerate(texts) if _names_page(_DOTTED, text, page_count)]
    is_titled = any(map(_LISTING_TITLE.fullmatch, texts))
    if len(entries) < (1 if follows or is_titled else 3):
        entries = []
    if entries or follows or is_titled:
        plain = [n for n, text in enumerate(texts) if _names_page(_UNDOTTED, text, page_count)]
        if len(plain) >= 3 and len(plain) >= 0.5 * (plain[-1] - plain[0] + 1):
            entries = sorted({*entries, *plain}) if entries or _is_index(texts, plain) else entries
    chosen = set(entries)
    for before, after in itertools.pairwise(entries):
        if after - before <= 4:  # a wrapped entry, or an index's letter
            chosen.update(range(before, after))
    return [lines[n] for n in sorted(chosen)]


def _is_index(texts: list[str], entries: list[int]) -> bool:
    """Whether undotted entries are not a table's rows: they follow a title, or have commas."""
    is_titled = any(map(_LISTING_TITLE.fullmatch, texts[max(0, entries[0] - 6) : entries[0]]))
    return is_titled or sum(", " in texts[n] for n in entries) > 0.7 * len(entries)


def _names_page(ending: re.Pattern[str], text: str, page_count: int) -> bool:
    if text[-1] not in "0123456789,ivxl" or len(text) > _LONGEST_ENTRY:
        return False
    found = ending.search(text)
    # Blank pages are often left out of the file, so a printed number can exceed the count.
    return bool(found and all(int(n) <= 1.2 * page_count for n in _NUMBER.findall(found[1])))


def _entry_name(text: str) -> str:
    return text if len(text) > _LONGEST_ENTRY else _UNDOTTED.sub("", _DOTTED.sub("", text))
