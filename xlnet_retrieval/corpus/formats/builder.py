"""Writing a document's text block by block, in the one plain layout that every reader gives.

Blocks are parted by a blank line, and the items of a list and the rows of a table by a line break.
A row's cells are parted by tabs, an item begins with its marker, and code is indented by four
spaces. Passages, the terminal and the search page all know text by this layout.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from xlnet_retrieval.records import Section
from xlnet_retrieval.text import composed

_CODE_INDENT = "    "


@dataclass(frozen=True)
class Content:
    """What a reader found in one file. The text is composed (NFC), and offsets point into it."""

    text: str
    title: str = ""
    sections: tuple[Section, ...] = ()
    page_starts: tuple[int, ...] = ()
    line_starts: tuple[int, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)


class TextBuilder:
    """Collects blocks in reading order. A block with no text is left out."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._length, self._last_kind = 0, ""
        self._sections: list[Section] = []
        self._resumed: Section | None = None  # it goes on with the next block
        self._page_starts: list[int] = []
        self._pages_waiting = 0  # pages that begin with the next block

    def heading(self, text: str, level: int) -> None:
        """Begin a section. Level 1 is the highest."""
        if heading := composed(" ".join(text.split())):
            self._sections.append(Section(self._add(heading, "heading"), level, heading))

    @property
    def section(self) -> Section | None:
        """The section that the next block would be in."""
        return self._resumed or (self._sections[-1] if self._sections else None)

    def resume(self, section: Section | None) -> None:
        """Put what follows back in an earlier section. Its heading is not written again."""
        if section is not None:
            last = self._sections[-1]
            is_current = (section.level, section.heading) == (last.level, last.heading)
            self._resumed = None if is_current else section

    def paragraph(self, text: str) -> None:
        """Line breaks within it are kept."""
        if lines := _lines(text):
            self._add("\n".join(lines), "paragraph")

    def item(self, text: str, marker: str = "-", depth: int = 0) -> None:
        """Add a list item. `marker` is a dash, or its number as the page shows it."""
        if lines := _lines(text):
            self._add(f"{'  ' * depth}{marker} {' '.join(lines)}", "item")

    def row(self, cells: Iterable[str]) -> None:
        """Add a table row. Pass a cell for every column, empty or not."""
        line = "\t".join(" ".join(cell.split()) for cell in cells)
        if line.strip():
            self._add(line, "row")

    def code(self, text: str) -> None:
        if text.strip():
            lines = text.strip("\n").rstrip().split("\n")
            self._add("\n".join((_CODE_INDENT + line).rstrip() for line in lines), "code")

    def end_block(self) -> None:
        """End a table or a list, so that the next one stands apart from it."""
        self._last_kind = ""

    def page(self) -> None:
        """Begin a page or a slide. Call it for the first one too."""
        self._pages_waiting += 1

    def content(self, title: str = "", metadata: Mapping[str, Any] | None = None) -> Content:
        pages = (*self._page_starts, *[self._length] * self._pages_waiting)
        text, sections = "".join(self._parts), tuple(self._sections)
        return Content(text, title, sections, pages, metadata=metadata or {})

    def _add(self, text: str, kind: str) -> int:
        """Append a block, and return its offset."""
        runs_on = kind == self._last_kind and kind in ("item", "row")
        gap = "" if not self._parts else "\n" if runs_on else "\n\n"
        start, text = self._length + len(gap), composed(text)
        self._parts += (gap, text)
        if self._resumed and kind != "heading":
            self._sections.append(replace(self._resumed, start=start))
        self._resumed = None
        self._page_starts += [start] * self._pages_waiting
        self._length, self._last_kind, self._pages_waiting = start + len(text), kind, 0
        return start


def _lines(text: str) -> list[str]:
    return [" ".join(line.split()) for line in text.split("\n") if line.strip()]
