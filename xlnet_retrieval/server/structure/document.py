"""A document's layout, in parts that the page can fetch one at a time."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

from xlnet_retrieval.records import Section
from xlnet_retrieval.search.passages.context import Context, Syntax, syntax_of
from xlnet_retrieval.server.structure import plain
from xlnet_retrieval.server.structure.elements import Element, Fragment
from xlnet_retrieval.server.structure.markdown import Markdown
from xlnet_retrieval.storage.snapshot import Entry, Snapshot

PART = 20_000  # characters, and up to twice that: a browser lays out a part without a pause
_CUTS = tuple(map(re.compile, (r"\n\n(?=\S)", r"\n", r"[.!?] ", r"\s")))  # the best first
_EMPTY_CELLS = re.compile(r"\t++(?=\n|\Z)")


def version_of(entry: Entry) -> str:
    """Return a short hash of a document's text. Offsets hold while it stays the same."""
    return entry.content_hash[:8].hex()


class Structure:
    def __init__(
        self,
        text: str,
        syntax: Syntax = "plain",
        sections: Sequence[Section] = (),
        page_starts: Sequence[int] = (),
    ) -> None:
        self.text, self.syntax = text, syntax
        self.sections, self.page_starts = sections, page_starts
        self._section_starts = [section.start for section in sections]
        self._markdown, self._context = Markdown(text), Context(text, syntax)

    @classmethod
    def of(cls, snapshot: Snapshot, entry: Entry) -> Self:
        parts = (snapshot.sections(entry), snapshot.page_starts(entry))
        return cls(snapshot.text(entry), syntax_of(entry), *parts)

    def part_starts(self) -> list[int]:
        starts = [0]
        while (least := starts[-1] + PART) + PART < len(self.text):
            found = (cut.search(self.text, least, least + PART) for cut in _CUTS)
            starts.append(next((cut.end() for cut in found if cut), least))
        return starts

    def elements(self, start: int, end: int) -> list[Element]:
        """The elements of `text[start:end]`, with one of the kind `page` where a page begins."""
        pages, found = self.page_starts, []
        inside = pages[bisect_right(pages, start) : bisect_left(pages, end)]
        for first, last in pairwise((start, *inside, end)):
            page = bisect_right(pages, first)
            if first < last and page and pages[page - 1] == first:
                found.append(Element("page", value=page))
            found += self._within_a_page(first, last) if first < last else []
        return found

    def _lead(self, start: int) -> str:
        lead = self._context.lead(start)
        return lead if len(lead) <= PART else ""

    def _within_a_page(self, start: int, end: int) -> list[Element]:
        if empty := _EMPTY_CELLS.match(self.text, end):  # of a row that an excerpt has trimmed
            end = empty.end()
        lead = self._lead(start)
        fragment = Fragment(lead + self.text[start:end], len(lead), start)
        if self.syntax == "code":
            return [Element("code", fragment.runs(0, len(fragment.text)))]
        if self.syntax == "markdown":
            return self._markdown.elements(fragment)
        first, last = (bisect_left(self._section_starts, at) for at in (start, end))
        return plain.elements(fragment, self.sections[first:last])
