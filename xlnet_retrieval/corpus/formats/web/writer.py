"""HTML markup, written into a TextBuilder as headings, paragraphs, lists, tables and code."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from selectolax.lexbor import LexborHTMLParser, LexborNode

from xlnet_retrieval.corpus.formats.builder import TextBuilder
from xlnet_retrieval.corpus.formats.data_uris import without_payloads
from xlnet_retrieval.corpus.formats.hidden import HiddenText
from xlnet_retrieval.corpus.formats.inline import Effect, spelled_out
from xlnet_retrieval.corpus.formats.numerals import numeral
from xlnet_retrieval.corpus.formats.pictures import description
from xlnet_retrieval.corpus.formats.web.boilerplate import MAIN, boilerplate, with_ancestors
from xlnet_retrieval.corpus.formats.web.grid import Cell, grid
from xlnet_retrieval.corpus.formats.web.visibility import hidden_elements
from xlnet_retrieval.corpus.limits import Growth
from xlnet_retrieval.corpus.places import Where, input_error
from xlnet_retrieval.records import Section


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_UNREAD = _names(
    "head title script style noscript template iframe noembed select datalist rt rp annotation "
    "audio video canvas desc metadata del"
)
_HEADINGS = _names("h1 h2 h3 h4 h5 h6")
_PARAGRAPHS = _HEADINGS | _names(
    "p blockquote pre table ul ol dl dt dd li hr section article header footer main aside figure "
    "form fieldset address details caption"
)
_LINES = _names("div tr br figcaption summary legend center textarea svg")
_WORDS = _names("td th button label img input text")
_CALLOUTS = _names("note tip warning caution important admonition alert callout")
_LAYOUT = ("table", "h1", "h2")  # no cell of data holds these
_APART = _PARAGRAPHS | _LINES | _WORDS
_EFFECTS = {
    "sup": Effect.RAISED,
    "sub": Effect.LOWERED,
    "s": Effect.STRUCK,
    "strike": Effect.STRUCK,
}
_SPACE = re.compile(r"\s+")
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")  # spaces of no width

_TAG = re.compile(r"<(/?)([a-zA-Z][a-zA-Z0-9-]*)")
_NEVER_NESTED = _names("br img hr input meta link wbr area col source p li dt dd tr td th option a")
# In XHTML <script/> is whole, while in HTML it would swallow the rest of the page.
_SELF_CLOSED = re.compile(r"<(?!br\b)([a-z][a-z0-9]*+)(\s[^<>]*[\"'\s]|\s?)/>", re.IGNORECASE)
_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)
_XHTML = re.compile(r"\s*<\?xml|.{0,2000}?http://www.w3.org/1999/xhtml", re.DOTALL)
_MOST_OPEN_TAGS = 20_000  # parsing takes time in the square of the depth
_LONGEST_HEADING = 500  # past this, a heading was left open, or only makes the type larger
_LONGEST_CELL = 1500  # in a table with no header: past this, the table lays out the page
_DEEPEST_ITEM = 8
_MOST_COLUMNS = 1000  # that one cell spans, as in a browser


def write_html(
    builder: TextBuilder, markup: str, place: Where, hidden: HiddenText, *, is_page: bool = False
) -> str:
    """Write what a person reads in some HTML, and return its title.

    With `is_page`, menus and tables of contents are left out.

    >>> builder = TextBuilder()
    >>> write_html(builder, "<h1>Tea</h1><ol start=3><li>Boil<li>Pour", "tea.html", HiddenText())
    'Tea'
    >>> builder.content().text
    'Tea\\n\\n3. Boil\\n4. Pour'
    """
    _check_depth(markup, place)
    if "<![CDATA[" in markup and _XHTML.match(markup):
        markup = _CDATA.sub(lambda data: html.escape(data[1], quote=False), markup)
    page = LexborHTMLParser(_SELF_CLOSED.sub(r"<\1\2></\1>", markup))
    if page.root is None:
        return ""
    unread = boilerplate(page.root) if is_page else set()
    unseen = set() if hidden.is_read else {node.mem_id for node in hidden_elements(page.root)}
    if unseen:  # a script shows the whole page once it has loaded
        unseen -= with_ancestors(page.root, MAIN)
    writer = _HtmlWriter(builder, unread, unseen, Growth(len(markup), place))
    writer.write(page.root)
    for node in writer.passed_over.values():
        node.strip_tags(["script", "style"])
        hidden.leaves_out(node.text(separator=" "))
    title = page.css_first("title:not(svg title)")
    return (" ".join(title.text().split()) if title else "") or writer.first_title


def _check_depth(markup: str, place: Where) -> None:
    if markup.count("<") <= _MOST_OPEN_TAGS:
        return
    opened: dict[str, int] = {}
    depth = -markup.count("/>")
    for tag in _TAG.finditer(markup):
        name = tag[2].lower()
        if name not in _NEVER_NESTED and (not tag[1] or opened.get(name)):
            step = -1 if tag[1] else 1
            opened[name] = opened.get(name, 0) + step
            depth += step
            if depth > _MOST_OPEN_TAGS:
                raise input_error(
                    place,
                    f"more than {_MOST_OPEN_TAGS:,} tags are open at once. "
                    "Close them, or save the page as text",
                )


@dataclass
class _List:
    style: str  # "-", or the first of its numbers: "1", "a", "A", "i" or "I"
    number: int = 1
    step: int = 1

    def marker(self, item: LexborNode) -> str:
        number = _integer(item, "value", self.number)
        self.number = number + self.step
        return "-" if self.style == "-" else f"{_numeral(number, self.style)}."


class _HtmlWriter:
    """Walks a page with a stack, since pages nest deeper than Python recurses."""

    def __init__(
        self, builder: TextBuilder, unread: set[int], unseen: set[int], growth: Growth
    ) -> None:
        self._builder, self._unread, self._unseen = builder, unread, unseen
        self.passed_over: dict[int, LexborNode] = {}  # the outermost of the unseen elements
        self._growth = growth  # of the tables, by their spans
        self._words: list[str] = []  # of the block in hand
        self._line_is_empty = True
        self._lists: list[_List] = []
        self._marker = ""  # of an item whose text has not come yet
        self._level = 0  # of the last heading
        self._around: list[Section | None] = []  # the section that each open <dl> lies in
        self.first_title = ""

    def write(self, root: LexborNode) -> None:
        pending: list[LexborNode | Callable[[], object]] = [root]
        while pending:
            node = pending.pop()
            if not isinstance(node, LexborNode):
                node()
            elif node.is_text_node:
                words = _SPACE.sub(" ", node.text_content or "")
                self._words.append(words)
                self._line_is_empty &= not words.strip()
            elif node.is_element_node and (tag := node.tag):
                if tag in _APART:
                    self._separate(tag)
                if self._is_read(node) and not self._wrote_whole(node, tag):
                    if tag in _APART:
                        pending.append(self._enter(node, tag))
                    elif tag in _EFFECTS:
                        self._words.append(_EFFECTS[tag].start)
                        pending.append(partial(self._words.append, _EFFECTS[tag].end))
                    pending += reversed(list(node.iter(include_text=True)))
        self._flush()

    def _is_read(self, node: LexborNode) -> bool:
        if node.tag in _UNREAD or node.mem_id in self._unread:
            return False
        if node.mem_id in self._unseen:
            self.passed_over[node.mem_id] = node
        return node.mem_id not in self._unseen

    def _separate(self, tag: str) -> None:
        """Keep an element's text apart from its neighbour's."""
        if tag in _PARAGRAPHS or (tag == "br" and self._line_is_empty):
            self._flush()
        elif tag in _LINES:
            self._words.append("\n")
            self._line_is_empty = True
        else:
            self._words.append(" ")

    def _flush(self) -> None:
        text = _clean("".join(self._words))
        self._words.clear()
        self._line_is_empty = True
        if text.strip() and self._marker:
            depth = min(max(len(self._lists) - 1, 0), _DEEPEST_ITEM)
            self._builder.item(text, self._marker, depth)
            self._marker = ""
        elif text.strip():
            self._builder.paragraph(text)

    def _enter(self, node: LexborNode, tag: str) -> Callable[[], object]:
        """Open an element, and return what closes it."""
        if tag == "ul":
            self._lists.append(_List("-"))
        elif tag == "ol":
            self._lists.append(_numbered(node))
        elif tag == "li":
            self._marker = self._lists[-1].marker(node) if self._lists else "-"
        elif tag == "dl":
            self._around.append(self._builder.section)
        elif tag == "dt" and self._around and _follows_description(node):
            self._builder.resume(self._around[-1])
        return partial(self._leave, tag)

    def _leave(self, tag: str) -> None:
        self._separate(tag)
        if tag == "dl":
            self._builder.resume(self._around.pop())
        elif tag == "li":
            self._marker = ""
        elif tag in ("ul", "ol"):
            self._lists.pop()
            if not self._lists:
                self._builder.end_block()

    def _wrote_whole(self, node: LexborNode, tag: str) -> bool:
        """Write an element that is a block of its own, with all that it holds."""
        if tag == "pre":
            self._builder.code(_clean("".join(self._pieces(node, exact=True))))
            return True
        if tag == "table":
            return self._wrote_table(node)
        if tag in _HEADINGS and (tag in ("h1", "h2") or not _is_callout(node.parent)):
            return self._wrote_heading(node, tag)
        if tag == "dt" and _is_anchored_term(node):
            return self._wrote_heading(node, tag)
        if tag == "img" and (words := description(node.attributes.get("alt"))):
            self._words.append(f"{words} ")
            self._line_is_empty = False
        return tag == "br"

    def _wrote_heading(self, node: LexborNode, tag: str) -> bool:
        if (text := self._line(node, _LONGEST_HEADING, (*_HEADINGS, "table", "dl"))) is None:
            return False
        if text and tag != "dt":
            self._level = int(tag[1])
            if self._around:  # the sections around the open lists have ended
                self._around = [None] * len(self._around)
        if tag == "h1":
            self.first_title = self.first_title or text
        number, self._marker = self._marker.strip("-"), ""
        depth = min(len(self._around), _DEEPEST_ITEM) if tag == "dt" else 0
        self._builder.heading(text and f"{number} {text}", max(self._level + depth, 1))
        return True

    def _wrote_table(self, table: LexborNode) -> bool:
        """Write a table of data. One that only lays out the page is left to be read as blocks."""
        parts = self._children(table, "thead", "tbody", "tfoot")
        parts.sort(key=lambda part: part.tag == "tfoot")
        groups = [[self._children(tr, "td", "th") for tr in self._children(p, "tr")] for p in parts]
        rows = [row for group in groups for row in group]
        has_header = any(cell.tag == "th" for row in rows for cell in row)
        is_list = all(len(row) < 2 for row in rows)
        if table.attributes.get("role") == "presentation" or (is_list and not has_header):
            return False
        longest = 10 * _LONGEST_CELL if has_header else _LONGEST_CELL
        texts = {cell.mem_id: self._line(cell, longest, _LAYOUT) for row in rows for cell in row}
        if None in texts.values():
            return False
        for caption in self._children(table, "caption"):
            self._builder.paragraph(_clean("".join(self._pieces(caption))))
        for group in groups:  # no cell spans rows beyond its group
            cells = [[_cell(node, texts[node.mem_id] or "") for node in row] for row in group]
            for line in grid(cells, self._growth.add):
                self._builder.row(line)
        self._builder.end_block()
        return True

    def _children(self, node: LexborNode, *tags: str) -> list[LexborNode]:
        return [child for child in node.iter() if child.tag in tags and self._is_read(child)]

    def _line(self, node: LexborNode, longest: int, blocks: tuple[str, ...]) -> str | None:
        """Join an element's text into one line. None if it is too long or holds one of `blocks`."""
        pieces, length = [], 0
        for piece in self._pieces(node, stop_at=blocks):
            length += len(piece.strip())
            if length > longest or piece == "\0":
                return None
            pieces.append(piece)
        return " ".join(_clean("".join(pieces)).split())

    def _pieces(
        self, root: LexborNode, exact: bool = False, stop_at: tuple[str, ...] = ()
    ) -> Iterator[str]:
        """Yield the text within an element. A zero character stands for a tag of `stop_at`."""
        pending: list[LexborNode | str] = [*reversed(list(root.iter(include_text=True)))]
        while pending:
            node = pending.pop()
            if isinstance(node, str):
                yield node
            elif node.is_text_node:
                yield node.text_content or ""
            elif node.is_element_node and (tag := node.tag) and self._is_read(node):
                if tag in stop_at:
                    yield "\0"
                elif exact and tag in ("br", "div", "p"):
                    pending.append("\n")
                elif not exact and tag in _APART:
                    yield " "
                    pending.append(" ")
                    if tag == "img":
                        yield description(node.attributes.get("alt"))
                elif tag in _EFFECTS:
                    yield _EFFECTS[tag].start
                    pending.append(_EFFECTS[tag].end)
                pending += reversed(list(node.iter(include_text=True)))


def _clean(text: str) -> str:
    return without_payloads(text if text.isascii() else spelled_out(_INVISIBLE.sub("", text)))


def _is_callout(box: LexborNode | None) -> bool:
    """Whether an element is a box such as a note. The section goes on below it."""
    return box is not None and not _CALLOUTS.isdisjoint((box.attributes.get("class") or "").split())


def _is_anchored_term(term: LexborNode) -> bool:
    """Whether a term can be linked to, as on a reference page. A footnote's label is no term."""
    if "label" in (term.attributes.get("class") or "").split():
        return False
    return bool(term.id) or any(child.id or child.attributes.get("name") for child in _near(term))


def _follows_description(term: LexborNode) -> bool:
    """Whether a term begins an entry, and is not another name for the term above it."""
    above = term.prev
    while above is not None and not above.is_element_node:
        above = above.prev
    return above is None or above.tag == "dd"


def _near(node: LexborNode) -> Iterator[LexborNode]:
    for child in node.iter():
        yield from (near for near in (child, *child.iter()) if near.is_element_node)


def _cell(node: LexborNode, text: str) -> Cell:
    rows = _integer(node, "rowspan", 1) or 1 << 30  # 0 means all that follow
    return Cell(text, min(max(_integer(node, "colspan", 1), 1), _MOST_COLUMNS), rows)


def _integer(node: LexborNode, attribute: str, default: int) -> int:
    found = re.match(r"\s*(-?[0-9]{1,9})", node.attributes.get(attribute) or "")
    return int(found[1]) if found else default


def _numbered(node: LexborNode) -> _List:
    attributes = node.attributes
    classes = {"loweralpha": "a", "upperalpha": "A", "lowerroman": "i", "upperroman": "I"}
    named = (classes.get(name) for name in (attributes.get("class") or "").split())
    style = attributes.get("type") or next(filter(None, named), "1")
    if "reversed" in attributes:
        count = sum(child.tag == "li" for child in node.iter())
        return _List(style, _integer(node, "start", count), -1)
    return _List(style, _integer(node, "start", 1))


def _numeral(number: int, style: str) -> str:
    if style not in ("a", "A") or not 0 < number < 4000:
        return numeral(number, style if style in ("i", "I") else "1")
    letters = ""
    while number:  # after z comes aa, then ab, unlike in a word processor
        number, letter = divmod(number - 1, 26)
        letters = chr(ord(style) + letter) + letters
    return letters
