"""Lines gathered into paragraphs, list items, tables and code, across columns and pages."""

import bisect
import itertools
import re
from collections import Counter
from dataclasses import dataclass, field, replace

from xlnet_retrieval.corpus.formats.builder import Content, TextBuilder
from xlnet_retrieval.corpus.formats.pdf.columns import cells_of, gathered_rows
from xlnet_retrieval.corpus.formats.pdf.hyphens import HYPHENS, SOFT_HYPHEN, Hyphens
from xlnet_retrieval.corpus.formats.pdf.layout import Line, Page, body_size

_PAGE_MARK = "\ufdd0"  # stands where a page begins inside a block, until the text is whole
_BULLETS = "•◦▪▫■□●○‣∙·➢►"
_MARKER = re.compile(
    rf"([{_BULLETS}]|[-–*](?=\s)|(?:\d{{1,3}}[.)]|\(?[a-z]\)|[a-z]\.|\((?:\d\d?|[ivx]+)\))(?=\s))\s*"
    r"(?=\S)"
)
_SENTENCE_END = re.compile(r"[.!?:。！？][\"'”’)\]]*$")
_LEADER = re.compile(r"(?:[._] ?){5,}")


@dataclass
class _ContentBlock:
    kind: str  # heading, paragraph, item, table, code or note
    page: int
    lines: list[Line] = field(default_factory=list)
    turns: dict[int, int] = field(default_factory=dict)  # pages that are turned before a line
    note: str = ""

    @property
    def last_page(self) -> int:
        return self.page + sum(self.turns.values())


def content_of(pages: list[Page]) -> Content:
    """Join the pages into one text, with the offsets of its sections and pages."""
    hyphens = Hyphens(line.text for page in pages for line in page.lines)
    builder, begun = TextBuilder(), 0
    item_lefts: list[float] = []  # of the list items that enclose the present one
    for block in _BlockFinder(pages).blocks():
        for _ in range(begun, block.page + 1):
            builder.page()
        begun = block.last_page + 1
        if block.kind == "item":
            left = block.lines[0].left
            item_lefts = [*(x for x in item_lefts if left - 60 < x < left - 4), left]
        else:
            item_lefts = []
        _write(block, builder, hyphens, depth=len(item_lefts) - 1)
    for _ in range(begun, len(pages)):
        builder.page()
    return _without_page_marks(builder.content())


class _BlockFinder:
    """Decides where blocks begin, by the document's usual type and line spacing."""

    def __init__(self, pages: list[Page]) -> None:
        self._pages, self._body = pages, body_size(pages)
        lines = [line for page in pages for line in page.lines]
        # A typewritten document is not one long program.
        if sum(line.monospaced for line in lines) > 0.9 * len(lines):
            for line in lines:
                line.monospaced = False
        steps = Counter(round((a.y - b.y) / b.size, 1) for a, b in itertools.pairwise(lines))
        usual = [step for step, _ in steps.most_common() if 0.9 <= step <= 2.5]
        self._widest_step = 1.17 * max(1.2, usual[0] if usual else 0)  # ems

    def blocks(self) -> list[_ContentBlock]:
        blocks: list[_ContentBlock] = []
        asides: list[_ContentBlock] = []  # the last page's footnotes and comments
        for number, page in enumerate(self._pages):
            lines = gathered_rows(page.lines)
            end = len(lines) if page.is_recognized else self._footnotes_start(lines)
            body = self._page_blocks(lines[:end], number)
            if body and blocks and _runs_on(blocks[-1], body[0].lines[0], body[0].kind):
                # Asides go before the paragraph, so that they neither cut it nor leave their page.
                last, rest = blocks.pop(), body.pop(0)
                if all(aside.page == last.page for aside in asides):
                    blocks += asides
                    asides = []
                last.turns[len(last.lines)] = number - last.last_page
                last.lines += rest.lines
                blocks.append(last)
                asides = [replace(aside, page=number) for aside in asides]
            notes = [_ContentBlock("note", number, note=note) for note in page.notes]
            later = self._page_blocks(lines[end:], number) + notes
            if body or page.is_scan:
                blocks += asides + body
                asides = []
            asides += later
        return blocks + asides

    def _footnotes_start(self, lines: list[Line]) -> int:
        """Return the index of a page's first footnote line, or the number of lines."""
        start = len(lines)
        while start and lines[start - 1].size < 0.93 * self._body and not lines[start - 1].level:
            start -= 1
        is_apart = 0 < start < len(lines) and lines[start - 1].y - lines[start].y > 1.4 * self._body
        return start if is_apart and len(lines[start].text) > 10 else len(lines)

    def _page_blocks(self, lines: list[Line], page: int) -> list[_ContentBlock]:
        blocks: list[_ContentBlock] = []
        for line in lines:
            kind = _kind(line)
            if blocks and self._belongs(blocks[-1], line, kind):
                blocks[-1].lines.append(line)
            else:
                blocks.append(_ContentBlock(kind, page, [line]))
        return blocks

    def _belongs(self, block: _ContentBlock, line: Line, kind: str) -> bool:
        last = block.lines[-1]
        step = (last.y - line.y) / max(line.size, last.size)
        if block.kind in ("heading", "table", "code") or kind in ("heading", "table"):
            return kind == block.kind != "heading" and 0 < step < 4
        if step < -0.9:  # the top of the next column
            return _runs_on(block, line, kind)
        if last.bold and not line.bold and line.text[0].isupper() and len(block.lines) == 1:
            return False  # a minor heading
        if step > self._widest_step or abs(line.size - last.size) > 0.2 * last.size:
            return _is_broken(last, line)
        indent, is_ended = (line.left - last.left) / line.size, _SENTENCE_END.search(last.text)
        is_wrapped = not is_ended and len(last.text) > 40 and last.right > line.right - line.size
        if kind == "code":  # unless it is a name that fills a line of prose
            return is_wrapped and (abs(indent) < 0.3 or block.kind == "item")
        if kind == "item":  # unless a dash or a number happens to begin a line of prose
            is_prose = block.kind == "paragraph" and abs(indent) < 0.3
            return is_wrapped and is_prose and line.text[0] not in _BULLETS
        if block.kind == "item":
            return line.left > block.lines[0].left + 0.3 * line.size or not is_ended
        return not (is_ended and (indent > 0.7 or (indent < -0.7 and len(block.lines) > 1)))


def _kind(line: Line) -> str:
    if line.level:
        return "heading"
    if line.monospaced:
        return "code"
    marker = _MARKER.match(line.text)
    is_own_span = marker is not None and marker[1] == line.spans[0].text
    return "table" if len(line.spans) > 1 + is_own_span else "item" if marker else "paragraph"


def _is_broken(last: Line, line: Line) -> bool:
    """Whether a word is broken between two lines."""
    return last.text.endswith(HYPHENS) and last.text[-2:-1].isalpha() and line.text[0].islower()


def _runs_on(block: _ContentBlock, line: Line, kind: str) -> bool:
    """Whether a sentence goes on in the first line of the next column or page."""
    if block.kind not in ("paragraph", "item") or kind != "paragraph":
        return False
    last = block.lines[-1]
    if _SENTENCE_END.search(last.text) or abs(line.size - last.size) > 0.2 * last.size:
        return False
    is_full = len(last.text) > 25 and last.right - last.left > 0.8 * (line.right - line.left)
    return _is_broken(last, line) or is_full or (line.text[0].islower() and len(last.text) > 15)


def _write(block: _ContentBlock, builder: TextBuilder, hyphens: Hyphens, depth: int) -> None:
    if block.kind == "heading":
        builder.heading(_plain(hyphens.joined(block.lines[0].text)), block.lines[0].level)
    elif block.kind == "note":
        builder.paragraph(block.note)
    elif block.kind == "code":
        builder.code(_code(block.lines))
    elif block.kind == "table":
        for cells in cells_of(block.lines):
            builder.row(_plain(hyphens.joined(cell)) for cell in cells)
    else:
        text = _prose(block, hyphens)
        if block.kind == "item" and (marker := _MARKER.match(text)):
            label = "-" if len(marker[1]) == 1 else marker[1]
            builder.item(text[marker.end() :], label, depth)
        else:
            builder.paragraph(text)


def _plain(text: str) -> str:
    """Drop soft hyphens, and shorten dot leaders and the blanks of forms."""
    return _LEADER.sub("… ", text.replace(SOFT_HYPHEN, ""))


def _prose(block: _ContentBlock, hyphens: Hyphens) -> str:
    """Join a paragraph's lines, keeping the breaks that were made on purpose."""
    texts = [hyphens.joined(line.text) for line in block.lines]
    width = max(line.right - line.left for line in block.lines)
    parts: list[str] = []
    for index in range(1, len(texts)):
        text, gap = hyphens.joint(texts[index - 1], texts[index])
        following, marks = texts[index], _PAGE_MARK * block.turns.get(index, 0)
        if gap and _ends_early(block.lines[index - 1], following, width):
            gap = "\n"
        # A word that two pages share counts as the first one's.
        is_shared = not gap and texts[index - 1].endswith(HYPHENS)
        start = following.find(" ") + 1 or len(following) if is_shared else 0
        texts[index] = following[:start] + marks + following[start:]
        parts += (text, gap)
    return _plain("".join([*parts, texts[-1]]))


def _ends_early(line: Line, following: str, width: float) -> bool:
    """Whether a line left room for the next word, or is as short as a line of an address."""
    room = width - (line.right - line.left)
    needed = (len(following.partition(" ")[0]) + 6) * 0.6 * line.size
    return room > needed or (len(line.text) < 30 and not following[0].islower())


def _code(lines: list[Line]) -> str:
    """Lay out monospaced lines with their indents, gaps and blank lines."""
    longest = max((span for line in lines for span in line.spans), key=lambda span: len(span.text))
    advance = max(1, (longest.right - longest.left) / len(longest.text))
    margin, rows = min(line.left for line in lines), []
    for above, line in zip([lines[0], *lines], lines, strict=False):
        row = ""
        for span in line.spans:
            column = min(round((span.left - margin) / advance), 200)
            row = (f"{row} " if row else "").ljust(column) + span.text
        rows += ["", row] if above.y - line.y > 1.9 * line.size else [row]
    return "\n".join(rows)


def _without_page_marks(content: Content) -> Content:
    marks = [mark.start() for mark in re.finditer(_PAGE_MARK, content.text)]

    def moved(offset: int) -> int:
        return offset - bisect.bisect_left(marks, offset)

    return replace(
        content,
        text=content.text.replace(_PAGE_MARK, ""),
        sections=tuple(replace(s, start=moved(s.start)) for s in content.sections),
        page_starts=tuple(sorted(map(moved, (*content.page_starts, *marks)))),
    )
