"""The blocks that office readers find, and their way into a document's text."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from xlnet_retrieval.corpus.formats.builder import Content, TextBuilder
from xlnet_retrieval.corpus.formats.office.package import Package

_LONGEST_LABEL = 200
_CODE_STYLE = re.compile(
    r"(?:source ?)?code(?: ?(?:block|listing|sample))?|(?:html )?preformatted(?: text)?"
    r"|macro text|(?:program ?)?listing|verbatim",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class ContentBlock:
    """A piece of a document. A "page" begins a slide, and an "end" closes a table."""

    kind: Literal["paragraph", "title", "heading", "item", "code", "row", "end", "page"]
    text: str = ""
    level: int = 0  # a heading's level from 1, or an item's depth from 0
    marker: str = ""  # a dash, or the number that the page shows
    cells: tuple[str, ...] = ()

    @property
    def line(self) -> str:
        return " ".join(filter(None, (self.marker, self.text, *self.cells)))


def is_code_style(name: str) -> bool:
    """Whether a paragraph style's name says that it is for code, as "Source Code" does."""
    return bool(_CODE_STYLE.fullmatch(name))


def cell_text(blocks: Iterable[ContentBlock]) -> str:
    return " ".join(filter(None, (block.line for block in blocks))).strip()


def carried_down(text: str) -> str:
    """Return the text that a merged cell repeats in later rows: a short label, or nothing."""
    return text if len(text) <= _LONGEST_LABEL else ""


def table_blocks(rows: Iterable[Iterable[tuple[str, int]]]) -> Iterator[ContentBlock]:
    """Yield a table whose rows have a cell for each column: its text, and its span in rows."""
    merged: dict[int, tuple[str, int]] = {}  # by column: the text, and the row after its last
    for number, cells in enumerate(rows):
        texts = []
        for column, (text, height) in enumerate(cells):
            above, end = merged.get(column, ("", 0))
            texts.append(text or (above if number < end else ""))
            if height > 1:
                merged[column] = carried_down(text), number + height
        yield ContentBlock("row", cells=tuple(texts))
    yield ContentBlock("end")


def is_frame(rows: list[list[list[ContentBlock]]]) -> bool:
    """Whether a table only lays out a page: it has one column, or one row that holds headings."""
    if all(len(cells) <= 1 for cells in rows):
        return True
    return len(rows) == 1 and any(block.kind == "heading" for cell in rows[0] for block in cell)


def content_of(package: Package, blocks: Iterable[ContentBlock], stored_title: str) -> Content:
    """Write blocks as a document, within the limit on its size."""
    builder, size, title = TextBuilder(), 0, ""
    for block in _with_code_joined(blocks):
        size += len(block.marker) + len(block.text) + sum(len(cell) + 1 for cell in block.cells)
        package.check_text(size)
        match block.kind:
            case "heading" if block.text.strip():
                builder.heading(block.line, block.level)
            case "item" if block.marker and block.text.strip():
                builder.item(block.text, block.marker, block.level)
            case "code":
                builder.code(block.text)
            case "row":
                builder.row(block.cells)
            case "end":
                builder.end_block()
            case "page":
                builder.page()
            case _ if block.marker != "-":
                builder.paragraph(block.line)
        if block.kind == "title" and not title:
            title = " ".join(block.text.split())
    # Templates pass their own stored title on, so the one on the page comes first.
    return builder.content(title or stored_title)


def _with_code_joined(blocks: Iterable[ContentBlock]) -> Iterator[ContentBlock]:
    """Join each run of code paragraphs, which are the lines of one listing."""
    for is_code, run in groupby(blocks, lambda block: block.kind == "code"):
        if is_code:
            yield ContentBlock("code", "\n".join(block.text for block in run))
        else:
            yield from run
