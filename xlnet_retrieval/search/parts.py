"""Choosing a part of a stored document: by offsets, by lines or by section."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document
from xlnet_retrieval.search.passages.context import PATH_SEPARATOR
from xlnet_retrieval.search.passages.outline import Outline
from xlnet_retrieval.text import composed

_LINES = re.compile(r"(?P<first>[0-9]{1,18})?(?P<range>[:-](?P<last>[0-9]{1,18})?)?")
_MOST_NAMED = 10
_LONGEST_NAME = 200


class DocumentPart(NamedTuple):
    """A document's `text[start:end]`, and the place where it begins, as a `Passage` has it."""

    start: int
    end: int
    text: str
    page: int | None
    section: tuple[str, ...]
    line: int | None


def part_of(document: Document, start: int, end: int) -> DocumentPart:
    page, line = (
        bisect_right(starts, start) or None
        for starts in (document.page_starts, document.line_starts)
    )
    section = Outline(document.sections).path(start)
    return DocumentPart(start, end, document.text[start:end], page, section, line)


def span_of(
    document: Document,
    *,
    start: int | None = None,
    end: int | None = None,
    lines: str | None = None,
    section: str | None = None,
) -> tuple[int, int]:
    """Return the offsets of the part that is asked for in one of three ways, or of the whole text.

    An end past the text's is taken as the text's.

    >>> span_of(Document("tides", "High at 6.\\nLow at 12.\\nHigh at 18."), lines="2:2")
    (11, 22)
    """
    if sum((start is not None or end is not None, lines is not None, section is not None)) > 1:
        raise InputError("give only one of: start and end, lines, or section")
    if lines is not None:
        return _span_of_lines(document, lines)
    if section is not None:
        return _span_of_section(document, section)
    start, length = start or 0, len(document.text)
    if start > length:
        cause = f"start is {start}, but {document.id!r} has {length} characters"
        raise InputError(f"{cause}. If the offset is a hit's, search again", param="start")
    if end is not None and end < start:
        raise InputError(f"end is {end}, which is before the start, {start}", param="end")
    return start, length if end is None else min(end, length)


def _span_of_lines(document: Document, lines: str) -> tuple[int, int]:
    """Lines are the source file's, as hits count them, or else those of the stored text."""
    text, match = document.text, _LINES.fullmatch(lines.replace(" ", ""))
    form = f"lines is {lines[:40]!r}; write FIRST:LAST, counting from 1, such as 10:20"
    if not match or not match[0]:
        raise InputError(form, param="lines")
    starts = document.line_starts or (0, *(m.end() for m in re.finditer(r"\n(?!\Z)", text)))
    first = int(match["first"] or 1)
    if first > len(starts):
        raise InputError(f"{document.id!r} ends at line {len(starts)}", param="lines")
    last = int(match["last"] or len(starts)) if match["range"] else first
    if not 1 <= first <= last:
        raise InputError(form, param="lines")
    start, end = starts[first - 1], starts[last] if last < len(starts) else len(text)
    if text and start == end:
        cause = f"lines {first} to {last} of {document.id!r} are only markup or metadata"
        raise InputError(f"{cause}, so the index has no text of them", param="lines")
    return start, end


def section_spans(document: Document) -> list[tuple[int, int]]:
    """Return the offsets of each section, with those below it."""
    sections, ends = document.sections, [len(document.text)] * len(document.sections)
    unended: list[int] = []
    for number, section in enumerate(sections):
        while unended and sections[unended[-1]].level >= section.level:
            ends[unended.pop()] = section.start
        unended.append(number)
    return [(section.start, end) for section, end in zip(sections, ends, strict=True)]


def _span_of_section(document: Document, wanted: str) -> tuple[int, int]:
    if not document.sections:
        cause = f"{document.id!r} has no sections; give lines, or start and end"
        raise InputError(cause, param="section")
    outline, spans = Outline(document.sections), section_spans(document)
    headings = [_plain(section.heading) for section in document.sections]
    if not wanted.strip():
        raise InputError("the section is empty; give its heading", param="section")
    found = _matching(outline, headings, plain := _plain(wanted))
    if len(found) == 1:
        return spans[found[0]]

    def listed(numbers: Sequence[int]) -> str:
        names = []
        for number in numbers[:_MOST_NAMED]:
            above = outline.lineage(number)[::-1]
            path = PATH_SEPARATOR.join(outline.sections[n].heading for n in above)
            names.append("{!r} (start {}, end {})".format(path[-_LONGEST_NAME:], *spans[number]))
        more = len(numbers) - _MOST_NAMED
        return ", ".join(names) + (f" and {more:,} more" if more > 0 else "")

    typed = wanted[:_LONGEST_NAME]
    if found:
        cause = f"{len(found):,} sections of {document.id!r} match {typed!r}"
        raise InputError(f"{cause}. Give one of: {listed(found)}", param="section")
    near = get_close_matches(plain.split(PATH_SEPARATOR)[-1][:_LONGEST_NAME], set(headings))
    others = [number for number, heading in enumerate(headings) if not near or heading in near]
    cause = f"{document.id!r} has no section {typed!r}"
    advice = "Did you mean" if near else "Its sections are"
    raise InputError(f"{cause}. {advice}: {listed(others)}", param="section")


def _matching(outline: Outline, headings: list[str], path: str) -> list[int]:
    """Find the sections that a path names in full, or else by its end, or else by some words."""
    *upper, last = path.split(PATH_SEPARATOR)

    def is_whole(lineage: list[str]) -> bool:
        return PATH_SEPARATOR.join(lineage) == path

    def is_end(lineage: list[str]) -> bool:
        return PATH_SEPARATOR.join(lineage).endswith(PATH_SEPARATOR + path)

    def is_option(lineage: list[str]) -> bool:  # "-c" names "--checksum, -c"
        return path.startswith("-") and path in re.split(r"[\s,=\[|]", lineage[-1])

    def is_within(lineage: list[str]) -> bool:
        above = iter(lineage[:-1])
        return last in lineage[-1] and all(_any_holds(above, name) for name in upper)

    lineages = [[headings[n] for n in outline.lineage(at)[::-1]] for at in range(len(headings))]
    for test in (is_whole, is_end, is_option, is_within):
        if found := [number for number, lineage in enumerate(lineages) if test(lineage)]:
            return found
    return []


def _any_holds(headings: Iterable[str], name: str) -> bool:
    return any(name in heading for heading in headings)


def _plain(heading: str) -> str:
    return " ".join(composed(heading).casefold().replace("›", ">").split())


def cut_short(text: str, start: int, end: int, most: int) -> int:
    """Return the end that leaves a span at most `most` characters: at a break, if one is near."""
    if end - start <= most:
        return end
    for gap in ("\n\n", "\n", ". ", " "):
        if (at := text.rfind(gap, start + most // 2, start + most)) >= 0:
            return at + len(gap)
    return start + most
