"""Where a text with sections must be cut into passages, and where it must not be.

Offsets count code points.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from xlnet_retrieval.records import Section
from xlnet_retrieval.text import ROW_OR_CODE

_LETTER = re.compile(r"[^\W_]")  # or digit
_WORD = re.compile(r"[^\W_]\S{0,30}")
_LONGEST_NUMBER = 12  # digits that may stand before a heading's own words
_MARKED_HEADING = re.compile(r"\s*(#+|=+)[ \t][^\n]*")  # Markdown's and AsciiDoc's
_UNDERLINE = re.compile(r"[^\w\n]*\n[ \t]*([^\w\s])\1{2,}[ \t\r]*$", re.MULTILINE)
_LINE = re.compile(r"^[^\S\n]*(\S[^\n]*)", re.MULTILINE)
_FENCES = ("```", "~~~")


class Division(NamedTuple):
    """Text that shares no passage with other text. Its headings are `text[start:body]`."""

    start: int
    body: int
    end: int


def divisions_of(text: str, sections: Sequence[Section]) -> Iterator[Division]:
    """Divide a text at its headings. A heading with no text of its own joins the next division."""
    starts = [section.start for section in sections]
    if starts[0]:
        yield Division(0, 0, starts[0])
    start = None
    for section, end in zip(sections, [*starts[1:], len(text)], strict=True):
        start = section.start if start is None else start
        body = _heading_end(text, section, end)
        if _LETTER.search(text, body, end) or end == len(text):
            yield Division(start, body, end)
            start = None


def _heading_end(text: str, section: Section, end: int) -> int:
    """Where a heading and its markup end. The text need not hold it: then that is its start."""
    if marked := _MARKED_HEADING.match(text, section.start, end):
        return marked.end()
    wanted = _LETTER.findall(section.heading)
    found = list(islice(_LETTER.finditer(text, section.start, end), len(wanted) + _LONGEST_NUMBER))
    letters = _folded([match[0] for match in found])
    at = letters.find(_folded(wanted))
    if not wanted or at < 0 or (at and not letters[:at].isdigit()):
        return section.start
    last = found[at + len(wanted) - 1].end()
    underline = _UNDERLINE.match(text, last, end)
    return underline.end() if underline else last


def _folded(letters: list[str]) -> str:
    return "".join(letter.casefold()[0] for letter in letters)


def whole_spans(text: str, division: Division) -> Iterator[tuple[int, int]]:
    """The spans that belong in one passage: headings with their first word, rows, lines of code."""
    if division.body > division.start:
        first = _WORD.search(text, division.body, division.end)
        yield division.start, first.end() if first else division.end
    fenced = False
    for line in _LINE.finditer(text[division.body : division.end]):
        rest = line[1]
        if rest.startswith(_FENCES) and rest[:3] not in rest.lstrip(rest[0]):
            fenced = not fenced
        elif not (fenced or ROW_OR_CODE.match(line[0])):
            continue
        start = division.body + line.start(1)
        yield start, start + len(rest.rstrip())
