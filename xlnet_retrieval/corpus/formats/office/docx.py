"""DOCX: the body, with its tables, text boxes, notes and tracked insertions; then the margins.

The XML is read here because mammoth and docx2python both lose numbers such as "Article 7".
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO
from xml.etree.ElementTree import Element

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.inline import Effect, spelled_out
from xlnet_retrieval.corpus.formats.office.blocks import (
    ContentBlock,
    carried_down,
    cell_text,
    content_of,
    is_code_style,
    is_frame,
)
from xlnet_retrieval.corpus.formats.office.drawings import (
    DRAWINGS,
    drawing_blocks,
    warn_of_embedded,
)
from xlnet_retrieval.corpus.formats.office.package import Package, integer, open_package
from xlnet_retrieval.corpus.formats.office.word_styles import Numbering, Style, Styles, is_on, value
from xlnet_retrieval.corpus.formats.pictures import description
from xlnet_retrieval.corpus.source import Source

_NOTES = ("footnotes", "endnotes", "comments")
_REFERENCES = {
    "footnoteReference": "footnotes",
    "endnoteReference": "endnotes",
    "commentReference": "comments",
}
# Deleted text, the old place of moved text, tab stops, and the readings above Japanese words.
_UNREAD = frozenset({"del", "moveFrom", "tabs", "rt", "pPr", "rPr"})
_CHARACTERS = {"tab": "\t", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# The parts of an equation that would fuse with their neighbours.
_EQUATION = {"sup": Effect.RAISED, "sub": Effect.LOWERED, "den": Effect.DENOMINATOR}
_MOST_COLUMNS = 64  # Word allows 63
_CONTENTS_STYLE = re.compile(r"toc ?\d")
_PAGE_NUMBER = re.compile(r"\W*+(?:page\W*+)?\d*+\W*+(?:of\W*+)?\d*+\W*+", re.IGNORECASE)


def read_docx(source: Source, stream: BinaryIO) -> Content:
    with open_package(source, stream, "a Word document") as package:
        title = package.stored_title().replace("Word Document", "").strip()
        return content_of(package, _Reader(package).blocks(), title)


class _Reader:
    def __init__(self, package: Package) -> None:
        self._package, self._source = package, package.source
        self._main = package.main_part("word/document.xml")
        self._links = package.links(self._main)
        parts = {link.kind: link.part for link in self._links}
        self._styles = Styles(package.tree(parts.get("styles", "")))
        self._numbering = Numbering(package.tree(parts.get("numbering", "")), self._styles)
        # Each note and drawing is taken from here where the text refers to it.
        self._notes = {
            (kind, note.get("id", f"#{n}")): note
            for kind in _NOTES
            for n, note in enumerate(package.tree(parts.get(kind, "")))
        }
        self._drawings = {link.id: link for link in self._links if link.kind in DRAWINGS}

    def blocks(self) -> Iterator[ContentBlock]:
        elements = self._package.elements(self._main, within=("document", "body"))
        if next(elements).tag != "document":
            raise ValueError("a workbook or a presentation")
        yield from self._blocks(elements)
        unplaced, self._notes = self._notes, {}
        yield from self._blocks(unplaced.values())
        for link in list(self._drawings.values()):
            yield from drawing_blocks(self._package, link)
        yield from self._margins()
        warn_of_embedded(self._source, self._links)

    def _margins(self) -> Iterator[ContentBlock]:
        """Yield each line of the headers and footers once, without bare page numbers."""
        seen = set()
        for kind in ("header", "footer"):
            for root in (self._package.tree(x.part) for x in self._links if x.kind == kind):
                is_numbered = "PAGE" in _field_codes(root)
                for line in (block.line for block in self._blocks(root)):
                    if line not in seen and not (is_numbered and _PAGE_NUMBER.fullmatch(line)):
                        seen.add(line)
                        yield ContentBlock("paragraph", line)

    def _blocks(self, elements: Iterable[Element]) -> Iterator[ContentBlock]:
        for element in elements:
            if element.tag in ("p", "t"):
                yield from self._paragraph(element)
            elif element.tag == "tbl":
                yield from self._table(element)
            else:
                yield from self._blocks(_shown_children(element))

    def _paragraph(self, element: Element) -> Iterator[ContentBlock]:
        parts: list[str] = []
        asides: list[Iterator[ContentBlock]] = []  # boxes and notes follow their paragraph
        style = self._styles.of(element)
        self._collect(element, style, parts, asides)
        text = spelled_out("".join(parts))
        # A deleted or hidden paragraph, or one that only ends a section, takes no number.
        marks = ("rPr/del", "rPr/moveFrom", "rPr/vanish", "sectPr")
        is_gone = not text.strip() and (
            style.font.is_hidden or any(element.find(f"pPr/{mark}") is not None for mark in marks)
        )
        marker, depth = ("", 0) if is_gone else self._numbering.marker(style)
        if _CONTENTS_STYLE.fullmatch(style.name) and _points_to_heading(element):
            pass  # the heading itself is read
        elif style.name == "title":
            yield ContentBlock("title", text)
        elif style.heading_level:
            yield ContentBlock(
                "heading", text, style.heading_level, "" if marker == "-" else marker
            )
        elif is_code_style(style.name):
            yield ContentBlock("code", text.expandtabs(4))
        else:
            yield ContentBlock("item" if marker else "paragraph", text, depth, marker)
        yield from chain.from_iterable(asides)

    def _collect(
        self, element: Element, style: Style, parts: list[str], asides: list[Iterator[ContentBlock]]
    ) -> None:
        effect = _EQUATION.get(element.tag, Effect.PLAIN)
        if element.tag == "t":
            parts.append(element.text or "")
        elif element.tag == "r":
            font = self._styles.font_of(element, style)
            if font.is_hidden and self._leaves_out(element):
                return
            effect = font.effect
        elif element.tag == "docPr" and (words := description(element.get("descr"))):
            asides.append(iter([ContentBlock("paragraph", words)]))
        elif _is_hidden_shape(element) and self._leaves_out(element):
            return
        parts.append(effect.start)
        for child in _shown_children(element):
            if child.tag in ("p", "tbl"):
                asides.append(self._blocks([child]))
            elif child.tag in _REFERENCES:
                note = self._notes.pop((_REFERENCES[child.tag], child.get("id", "")), None)
                asides.append(self._blocks(() if note is None else note))
            elif child.tag in ("chart", "relIds"):
                if link := self._drawings.pop(child.get("id") or child.get("dm", ""), None):
                    asides.append(drawing_blocks(self._package, link))
            else:
                if child.tag in _CHARACTERS:
                    parts.append(_CHARACTERS[child.tag])
                self._collect(child, style, parts, asides)
            if child.tail and element.tag == "t":
                parts.append(child.tail)
        parts.append(effect.end)

    def _leaves_out(self, element: Element) -> bool:
        """Whether a hidden element is left out. If so, the notes and charts in it go too."""
        if not self._source.hidden.leaves_out(" ".join(t.text or "" for t in element.iter("t"))):
            return False
        for child in element.iter():
            if child.tag in _REFERENCES:
                self._notes.pop((_REFERENCES[child.tag], child.get("id", "")), None)
            elif child.tag in ("chart", "relIds"):
                self._drawings.pop(child.get("id") or child.get("dm", ""), None)
        return True

    def _table(self, table: Element) -> Iterator[ContentBlock]:
        rows = [row for row in _parts(table, "tr") if row.find("trPr/del") is None]
        rows = [row for row in rows if not (is_on(row, "trPr/hidden") and self._leaves_out(row))]
        cells = [list(_parts(row, "tc")) for row in rows]
        contents = [[list(self._blocks([cell])) for cell in row] for row in cells]
        if is_frame(contents):
            yield from (block for row in contents for cell in row for block in cell)
            return
        above: list[str] = []
        for row, elements, blocks in zip(rows, cells, contents, strict=True):
            texts = [""] * integer(value(row, "trPr", "gridBefore"), 0, _MOST_COLUMNS)
            for cell, text in zip(elements, map(cell_text, blocks), strict=True):
                merge = cell.find("tcPr/vMerge")
                if merge is not None and merge.get("val") != "restart" and len(texts) < len(above):
                    text = text or carried_down(above[len(texts)])
                span = integer(value(cell, "tcPr", "gridSpan"), 1, _MOST_COLUMNS)
                texts += [text, *[""] * (span - 1)]
            yield ContentBlock("row", cells=tuple(above := texts))
        yield ContentBlock("end")


def _is_hidden_shape(drawing: Element) -> bool:
    shape = drawing.find("docPr") if drawing.tag in ("anchor", "inline") else None
    return shape is not None and shape.get("hidden") in ("1", "true")


def _shown_children(element: Element) -> Iterable[Element]:
    if element.tag in _UNREAD:
        return ()
    if element.tag != "AlternateContent":
        return element
    # Word stores a text box twice, for new readers and for old.
    choices = [child for child in element if child.tag in ("Choice", "Fallback")]
    with_text = (choice for choice in choices if any(t.text for t in choice.iter("t")))
    chosen = next(with_text, choices[0] if choices else None)
    return [c for c in element if c is chosen or c.tag not in ("Choice", "Fallback")]


def _parts(parent: Element, tag: str) -> Iterator[Element]:
    """Yield a table's rows or a row's cells, also from inside content controls."""
    for child in _shown_children(parent):
        if child.tag == tag:
            yield child
        elif child.tag in ("p", "t"):  # out of place, but its text is kept
            wrapper = Element(tag)
            wrapper.append(child)
            yield wrapper
        else:
            yield from _parts(child, tag)


def _field_codes(element: Element) -> str:
    codes = [code.text or "" for code in element.iter("instrText")]
    return "".join(codes + [field.get("instr", "") for field in element.iter("fldSimple")])


def _points_to_heading(paragraph: Element) -> bool:
    anchors = (link.get("anchor") for link in paragraph.iter("hyperlink"))
    return any(anchors) or "PAGEREF" in _field_codes(paragraph)
