"""ODT: the body, with its tables, frames, notes and comments; then the margins.

The XML is read here because odfdo and odfpy do not count lists or headings.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import BinaryIO
from xml.etree.ElementTree import Element

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.inline import Effect, spelled_out
from xlnet_retrieval.corpus.formats.numerals import numeral
from xlnet_retrieval.corpus.formats.office.blocks import (
    ContentBlock,
    carried_down,
    cell_text,
    content_of,
    is_code_style,
    is_frame,
    table_blocks,
)
from xlnet_retrieval.corpus.formats.office.drawings import warn_of_objects
from xlnet_retrieval.corpus.formats.office.package import Package, integer, open_package
from xlnet_retrieval.corpus.formats.pictures import description
from xlnet_retrieval.corpus.places import input_error
from xlnet_retrieval.corpus.source import Source

# Deleted text, generated lists that repeat the text, marks of notes, and pictures' data.
_UNREAD = frozenset(
    {
        *("tracked-changes", "table-of-content", "alphabetical-index", "note-citation"),
        *("number", "page-number", "page-count", "ruby-text", "binary-data", "title", "desc"),
    }
)
_ASIDES = frozenset({"note", "annotation", "frame", "custom-shape", "p", "list", "table"})
_CHARACTERS = {"s": " ", "tab": "\t", "line-break": "\n"}
_MANIFEST = "META-INF/manifest.xml"
_LEVELS = 10
_MOST_REPEATS = 64
_MOST_ANCESTORS = 30


def read_odt(source: Source, stream: BinaryIO) -> Content:
    with open_package(source, stream, "an OpenDocument text") as package:
        # Not parsed, since OpenOffice.org wrote it with a DTD.
        if _MANIFEST in package and b"encryption-data" in package.read(_MANIFEST):
            raise input_error(source.path, "it needs a password. Save a copy without one")
        return content_of(package, _Reader(package).blocks(), package.stored_title())


@dataclass
class _Counter:
    """The numbers of one list, or of the headings. Depths count from 0."""

    levels: dict[int, Element]  # its list style
    counts: dict[int, int] = field(default_factory=dict)

    def marker(self, depth: int, start: str | None) -> str:
        level = self.levels.get(depth)
        following = self.counts[depth] + 1 if depth in self.counts else self._start(depth)
        self.counts = {n: self.counts.get(n, self._start(n)) for n in range(depth)}
        self.counts[depth] = integer(start, following)
        if level is None or level.tag.endswith(("bullet", "image")):
            return "-"
        if not level.get("num-format"):
            return ""
        shown = range(depth + 1)[-max(integer(level.get("display-levels"), 1), 1) :]
        numerals = (numeral(self.counts[n], self._first(n)) for n in shown)
        before, after = level.get("num-prefix", "")[:99], level.get("num-suffix", "")[:99]
        return f"{before}{'.'.join(filter(None, numerals))}{after}".strip()

    def _start(self, depth: int) -> int:
        return integer(self.levels[depth].get("start-value"), 1) if depth in self.levels else 1

    def _first(self, depth: int) -> str:
        """Return a level's first numeral. Its format may be a sample such as "一, 二, 三, ..."."""
        sample = self.levels[depth].get("num-format", "") if depth in self.levels else "1"
        return sample.partition(",")[0]


class _Reader:
    def __init__(self, package: Package) -> None:
        self._package, self._source = package, package.source
        self._styles: dict[tuple[str, str], Element] = {}  # by family and name
        self._list_styles: dict[str, dict[int, Element]] = {}
        self._outline = _Counter({})
        self._lists: dict[tuple[str, str], _Counter] = {}  # by id, and the latest of each style
        self._objects: list[str] = []

    def blocks(self) -> Iterator[ContentBlock]:
        styles = self._package.tree("styles.xml")
        self._learn(styles)
        is_text = False
        for element in self._package.elements("content.xml", ("document-content", "body", "text")):
            is_text = is_text or element.tag == "text"
            if is_text:
                yield from self._blocks([element])
            else:
                self._learn(element)
        if not is_text:
            raise ValueError("a spreadsheet or a presentation")
        margins = self._blocks(styles.iter("master-page"))
        yield from (
            ContentBlock("paragraph", line) for line in dict.fromkeys(b.line for b in margins)
        )
        warn_of_objects(self._source, self._objects)

    def _learn(self, root: Element) -> None:
        for style in root.iter("style"):
            self._styles[style.get("family", ""), style.get("name", "")] = style
        for style in chain(root.iter("list-style"), root.iter("outline-style")):
            levels = {integer(level.get("level"), 1) - 1: level for level in style}
            self._list_styles[style.get("name", "")] = levels
            if style.tag == "outline-style":
                self._outline = _Counter(levels)

    def _ancestry(self, element: Element) -> list[Element]:
        """List the style of a paragraph or a span, then the styles that it inherits from."""
        found: list[Element] = []
        family = "text" if element.tag == "span" else "paragraph"
        name = element.get("style-name", "")
        while (family, name) in self._styles and len(found) < _MOST_ANCESTORS:
            found.append(self._styles[family, name])
            name = found[-1].get("parent-style-name", "")
        return found

    def _font(self, element: Element) -> list[Element]:
        styles = self._ancestry(element)
        return [font for style in styles for font in style.findall("text-properties")]

    def _leaves_out(self, element: Element) -> bool:
        """Whether an element is hidden, and hidden text is not read."""
        if element.tag == "section":
            is_hidden = element.get("display") == "none" or element.get("is-hidden") == "true"
        else:
            is_hidden = element.tag in ("p", "h", "span", "hidden-text") and (
                element.get("is-hidden") == "true"
                or _inherited(self._font(element), "display") == "none"
                or element.find("hidden-paragraph[@is-hidden='true']") is not None
            )
        return is_hidden and self._source.hidden.leaves_out(" ".join(element.itertext()))

    def _inline(self, element: Element, asides: list[Element]) -> Iterator[str]:
        """Yield a paragraph's text, and set aside the notes and frames that are anchored in it."""
        effect = _effect(self._font(element)) if element.tag == "span" else Effect.PLAIN
        yield effect.start + (element.text or "").replace("\n", " ")
        for child in element:
            # In a paragraph, `title` is a field that is shown.
            is_field = child.tag == "title" and element.tag in ("p", "span")
            if child.tag in _CHARACTERS:
                yield _CHARACTERS[child.tag] * integer(child.get("c"), 1, _MOST_REPEATS)
            elif child.tag in _ASIDES:
                asides.append(child)
            elif (child.tag not in _UNREAD or is_field) and not self._leaves_out(child):
                yield from self._inline(child, asides)
            yield (child.tail or "").replace("\n", " ")
        yield effect.end

    def _blocks(self, elements: Iterable[Element]) -> Iterator[ContentBlock]:
        for element in elements:
            if element.tag in ("p", "h"):
                yield from self._paragraph(element)
            elif element.tag == "list":
                yield from self._list(element)
            elif element.tag == "table":
                yield from self._table(element)
            elif element.tag in ("object", "object-ole"):
                self._objects.append(element.get("href", "an object").removeprefix("./"))
            elif element.tag == "desc":
                yield ContentBlock("paragraph", description(element.text))
            elif element.tag not in _UNREAD and not self._leaves_out(element):
                yield from self._blocks(element)

    def _paragraph(
        self, element: Element, marker: str | None = None, depth: int = 0
    ) -> Iterator[ContentBlock]:
        """`marker` is None outside a list."""
        if self._leaves_out(element):
            return
        asides: list[Element] = []
        text = spelled_out("".join(self._inline(element, asides)))
        styles = self._ancestry(element)
        level = _inherited(styles, "default-outline-level")
        if element.tag == "h":
            level = element.get("outline-level") or level or "1"
        if any(style.get("name") == "Title" for style in styles[:2]):
            yield ContentBlock("title", text)
        elif number := integer(level, 0, _LEVELS):
            is_counted = element.tag == "h" and element.get("is-list-header") != "true"
            if marker is None and is_counted and _inherited(styles, "list-style-name") != "":
                marker = self._outline.marker(number - 1, element.get("start-value"))
            yield ContentBlock(
                "heading", text, number, "" if marker in (None, "-") else str(marker)
            )
        elif any(is_code_style(style.get("name", "").replace("_20_", " ")) for style in styles):
            yield ContentBlock("code", text.expandtabs(4))
        else:
            yield ContentBlock("item" if marker else "paragraph", text, depth, marker or "")
        yield from self._blocks(asides)

    def _list(
        self, element: Element, counter: _Counter | None = None, depth: int = 0
    ) -> Iterator[ContentBlock]:
        counter = counter or self._counter(element)
        for item in element:
            is_counted = item.tag == "list-item"
            for child in item:
                if child.tag == "list":
                    yield from self._list(child, counter, min(depth + 1, _LEVELS - 1))
                elif child.tag in ("p", "h"):
                    marker = counter.marker(depth, item.get("start-value")) if is_counted else ""
                    is_counted = False
                    yield from self._paragraph(child, marker, depth)
                else:
                    yield from self._blocks([child])

    def _counter(self, element: Element) -> _Counter:
        """Find the list that an outermost list continues, or begin a new one."""
        name = element.get("style-name")
        if name is None and (first := element.find(".//p")) is not None:
            name = _inherited(self._ancestry(first), "list-style-name")
        levels = self._list_styles.get(name := name or "", {})
        earlier = self._lists.get(("id", element.get("continue-list", "?")))
        if element.get("continue-numbering") == "true":
            earlier = earlier or self._lists.get(("style", name))
        counter = self._outline if levels is self._outline.levels else earlier or _Counter(levels)
        self._lists["id", element.get("id", "")] = self._lists["style", name] = counter
        return counter

    def _table(self, table: Element) -> Iterator[ContentBlock]:
        rows = list(_rows(table))
        contents = [[list(self._blocks(cell)) for cell in row] for row in rows]
        if is_frame(contents):
            yield from (block for row in contents for cell in row for block in cell)
        else:
            yield from table_blocks(map(_cells, rows, contents))


def _cells(row: Element, contents: list[list[ContentBlock]]) -> Iterator[tuple[str, int]]:
    for cell, text in zip(row, map(cell_text, contents), strict=True):
        yield text, integer(cell.get("number-rows-spanned"), 1)
        repeats = integer(cell.get("number-columns-repeated"), 1, _MOST_REPEATS) - 1
        yield from [(carried_down(text), 1)] * repeats


def _inherited(styles: list[Element], name: str) -> str | None:
    return next((style.get(name) for style in styles if name in style.attrib), None)


def _effect(font: list[Element]) -> Effect:
    if _inherited(font, "text-line-through-style") not in (None, "none"):
        return Effect.STRUCK
    height = (_inherited(font, "text-position") or "").partition(" ")[0].strip("0%")
    moved = Effect.LOWERED if height.startswith(("sub", "-")) else Effect.RAISED
    return moved if height else Effect.PLAIN


def _rows(parent: Element) -> Iterator[Element]:
    for child in parent:
        if child.tag == "table-row":
            yield child
        else:
            yield from _rows(child)
