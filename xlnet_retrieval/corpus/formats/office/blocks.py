"""The blocks that office readers find, and their way into a document's text."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from xlnet_retrieval.corpus.formats.builder import TextBuilder
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Document

_LONGEST_LABEL = 200


@dataclass(frozen=True, slots=True)
class Block:
    """A piece of a document. A "page" begins a slide, and an "end" closes a table."""

    kind: Literal["paragraph", "title", "heading", "item", "row", "end", "page"]
    text: str = ""
    level: int = 0  # a heading's level from 1, or an item's depth from 0
    marker: str = ""  # a dash, or the number that the page shows
    cells: tuple[str, ...] = ()

    @property
    def line(self) -> str:
        return " ".join(filter(None, (self.marker, self.text, *self.cells)))


def cell_text(blocks: Iterable[Block]) -> str:
    return " ".join(filter(None, (block.line for block in blocks))).strip()


def carried_down(text: str) -> str:
    """What a merged cell shows in later rows: a label again, so that a row makes sense alone."""
    return text if len(text) <= _LONGEST_LABEL else ""


def is_frame(rows: list[list[list[Block]]]) -> bool:
    """Whether a table only lays out a page: it has one column, or one row that holds headings."""
    if all(len(cells) <= 1 for cells in rows):
        return True
    return len(rows) == 1 and any(block.kind == "heading" for cell in rows[0] for block in cell)


def document_of(source: Source, blocks: Iterable[Block], stored_title: str = "") -> Document:
    """Write blocks as a document, within the limit on its size."""
    builder, size, title = TextBuilder(), 0, ""
    for block in blocks:
        size += len(block.marker) + len(block.text) + sum(len(cell) + 1 for cell in block.cells)
        source.limits.check_document(size, source.path)
        match block.kind:
            case "heading" if block.text.strip():
                builder.heading(block.line, block.level)
            case "item" if block.marker and block.text.strip():
                builder.item(block.text, block.marker, block.level)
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
    return source.document_of(builder.content(title or stored_title))
