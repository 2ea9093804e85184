"""Edits to a text file that keep track of the offsets of its lines and headings."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, repeat
from operator import add
from typing import NamedTuple

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.data_uris import payloads
from xlnet_retrieval.records import Section

_MOST_LINES = 5_000_000  # past this they are not noted, since each takes 40 bytes of memory
# A colour, a link's address, or a character that the next one is typed over to make it bold.
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;]*+[mK]|\x1b\]8;[^\x1b\a\n]*+(?:\x1b\\|\a)|[^\n]\x08")


class Edit(NamedTuple):
    """The source's `text[start:end]` is read as `new`."""

    start: int
    end: int
    new: str = ""


def lines_of(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield each line's start, the start of the next line, and its text."""
    start = 0
    for line in text.split("\n"):
        yield start, (start := min(start + len(line) + 1, len(text))), line


def without_terminal_codes(text: str) -> str:
    return _TERMINAL_CODE.sub("", text) if "\x1b" in text or "\b" in text else text


def image_edits(text: str) -> list[Edit]:
    return [Edit(*span) for span in payloads(text)]


def edited(text: str, sections: Sequence[Section] = (), edits: Iterable[Edit] = ()) -> Content:
    """Apply edits to a text, and move its sections and lines with it.

    A line that is cut has the offset of the next. An edit that begins within another is dropped.

    >>> content = edited("a\\nbb\\ncc\\n", edits=[Edit(2, 5)])
    >>> content.text, content.line_starts
    ('a\\ncc\\n', (0, 2, 2))
    """
    starts = _line_starts(text)
    kept: list[Edit] = []
    parts: list[str] = []
    done = 0
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if edit.start >= done:
            parts += (text[done : edit.start], edit.new)
            kept.append(edit)
            done = edit.end
    if not kept:
        return Content(text, sections=tuple(sections), line_starts=starts)
    offsets = moved((section.start for section in sections), kept)
    shifted = (replace(old, start=at) for at, old in zip(offsets, sections, strict=True))
    text = "".join(parts) + text[done:]
    return Content(text, sections=tuple(shifted), line_starts=tuple(moved(starts, kept)))


def _line_starts(text: str) -> tuple[int, ...]:
    if len(text) > _MOST_LINES and text.count("\n") > _MOST_LINES:
        return ()
    lines = text.split("\n")[: -2 if text.endswith("\n") else -1]
    return tuple(accumulate(map(add, map(len, lines), repeat(1)), initial=0))


def moved(offsets: Iterable[int], edits: Sequence[Edit]) -> Iterator[int]:
    """Yield where each of some ascending offsets lies after the edits."""
    passed = shift = floor = 0
    for offset in offsets:
        while passed < len(edits) and edits[passed].start < offset:
            start, end, new = edits[passed]
            floor = start + shift + len(new)
            shift += len(new) - (end - start)
            passed += 1
        yield max(offset + shift, floor)


def line_above(text: str, start: int) -> tuple[int, str]:
    """Return the offset and text of the line above the one that begins at `start`."""
    above = text.rfind("\n", 0, max(start - 1, 0)) + 1
    return above, text[above : max(start - 1, 0)]


def opening_title(content: Content) -> str:
    """Return the first heading, if it is of level 1 and has no text above it."""
    if not content.sections:
        return ""
    first = content.sections[0]
    return first.heading if first.level == 1 and not content.text[: first.start].strip() else ""
