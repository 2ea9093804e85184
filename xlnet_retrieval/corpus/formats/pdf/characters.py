"""Lines from the characters that PDFium finds on a page.

Calls into PDFium are slow, so only the ends of each word are measured, and the font of three
words a line. Every letter is measured only in a document whose spaces PDFium is seen to miss.
"""

import ctypes
import functools
import heapq
import itertools
import math
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import pypdfium2.raw as pdfium

from xlnet_retrieval.corpus.formats.pdf.layout import Line, Page, Span

Box = tuple[float, float, float, float]  # left, bottom, right, top

# PDFium puts U+FFFE or U+0002 in place of a hyphen at a line's end, and of the break after it.
_LINE = re.compile(r"[^\r\n\ufffe\x02]+[\ufffe\x02]?")
_WORD = re.compile(r"\S+")
_NOT_TEXT = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\ufdd0\ufeff\ufffe\uffff]")
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
_SPELLINGS = {**_LIGATURES, 0xFFFE: "-", 0x02: "-", 0xF0B7: "•", 0xF0A7: "•"}  # Word's bullets
_BOLD = re.compile(rb"bold|black|heavy|demi|-medi(?!um)|cmb|sfbx|cmssbx", re.IGNORECASE)
_MONOSPACED = re.compile(
    rb"mono(?!type)|monl|courier|consol|menlo|typewriter|(?:cm|sf|tx|ec)(?:sl|i)?tt", re.IGNORECASE
)
# TeX draws an accent, and then its letter.
_ACCENTED = re.compile("([¨´])([aeiouyıAEIOUY])|(¸)([csCS])")
_UNBROKEN = re.compile("[!-\u058f\u2010-\u2212]{3,}")  # in scripts that part words by spaces
_INNER_SPACE = re.compile(r"(?<=[A-Za-eg-z]) (?=[a-eg-ik-z])")  # f and j overhang a real space
_WIDE_GAP = 0.9  # ems
_NARROWEST_SPACE = 0.17  # ems
_WORDS_PROBED = 10


@dataclass
class Spacing:
    """Counts missed spaces. Ghostscript writes spaces as letter spacing, and kerns with spaces."""

    probed: int = 0
    glued: int = 0


def cleaned(text: str) -> str:
    """Spell out ligatures and drop control characters."""
    if text.isascii() and text.isprintable():
        return text
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return _ACCENTED.sub(_accented, _NOT_TEXT.sub("", text.translate(_SPELLINGS)))


def _accented(found: re.Match[str]) -> str:
    accent, letter = found[0][0], found[0][1].replace("ı", "i")
    return unicodedata.normalize("NFC", letter + unicodedata.normalize("NFKD", accent)[-1])


def turned(box: Box, turns: int) -> Box:
    """A box as it lies once text that is turned by so many right angles is level."""
    left, bottom, right, top = box
    for _ in range(turns):
        left, bottom, right, top = bottom, -right, top, -left
    return left, bottom, right, top


def read_text(textpage: Any, box: Box, spacing: Spacing) -> tuple[Page, int]:
    """A page's lines, and by how many right angles most of them are turned."""
    characters = _Characters(textpage)
    characters.find_missed_spaces(spacing)
    found = list(filter(None, map(characters.line, _LINE.finditer(characters.text))))
    lengths: Counter[int] = Counter()
    for line, turns in found:
        lengths[turns] += len(line.text)
    usual = max(lengths, key=lengths.__getitem__, default=0)
    _, bottom, _, top = turned(box, usual)
    page = Page(bottom=bottom, top=top)
    for line, turns in found:
        if turns != usual:
            page.notes.append(line.text)
        elif page.lines and _goes_on(page.lines[-1], line):
            _extend(page.lines[-1], line)
        else:
            page.lines.append(line)
    page.notes = ["\n".join(page.notes)] if page.notes else []
    return page, usual


def _goes_on(line: Line, rest: Line) -> bool:
    """Whether two lines are one, which PDFium broke at a raised or lowered character."""
    em = max(line.size, rest.size)
    return abs(line.y - rest.y) < 0.5 * em and rest.left > line.right - 0.5 * em


def _extend(line: Line, rest: Line) -> None:
    if len(rest.text) > len(line.text):
        line.y, line.size = rest.y, rest.size
    line.bold &= rest.bold
    line.monospaced &= rest.monospaced
    if rest.left - line.right < _WIDE_GAP * line.size:
        last, first = line.spans[-1], rest.spans.pop(0)
        last.text, last.right = f"{last.text} {first.text}", first.right
    line.spans += rest.spans


class _Characters:
    """The characters of one page. Offsets in `text` are PDFium's own."""

    def __init__(self, textpage: Any) -> None:
        self._handle = textpage.raw
        self._box, self._matrix = pdfium.FS_RECTF(), pdfium.FS_MATRIX()
        self._name, self._flags = ctypes.create_string_buffer(256), ctypes.c_int()
        self._x, self._y = ctypes.c_double(), ctypes.c_double()
        self._missed: set[int] = set()  # characters that lack the space before them
        self._false: set[int] = set()  # spaces that only kern two letters
        count = textpage.count_chars()
        self.text = textpage.get_text_range() if count else ""
        if len(self.text) != count:  # it leaves out some characters, and pairs up others
            codes = (pdfium.FPDFText_GetUnicode(self._handle, index) for index in range(count))
            self.text = "".join(chr(code if code <= 0x10FFFF else 0xFFFD) for code in codes)

    def find_missed_spaces(self, spacing: Spacing) -> None:
        """Probe the longest words for gaps, and all words if the document has many such."""
        words = [word.span() for word in _UNBROKEN.finditer(self.text)]
        longest = heapq.nlargest(_WORDS_PROBED, words, key=lambda word: word[1] - word[0])
        gaps = [self._gaps(*word) for word in longest]
        spacing.probed += len(gaps)
        spacing.glued += sum(map(bool, gaps))
        if spacing.glued > 0.03 * spacing.probed:
            gaps = [self._gaps(*word) for word in words]
            spaces = (space.start() for space in _INNER_SPACE.finditer(self.text))
            self._false.update(filter(self._has_no_width, spaces))
        self._missed.update(*gaps)

    def _gaps(self, start: int, end: int) -> list[int]:
        """The characters of a word that stand a space further on than its others do."""
        boxes = [self._measured(index) for index in range(start, end)]
        gaps = [after[0] - before[2] for before, after in itertools.pairwise(boxes)]
        if max(gaps) < 1:
            return []
        widest = max(0, median_low(gaps)) + _NARROWEST_SPACE * self._font(start)[0]
        return [index for index, gap in enumerate(gaps, start + 1) if gap > widest]

    def _has_no_width(self, space: int) -> bool:
        before, after = self._measured(space - 1), self._measured(space + 1)
        return abs(after[0] - before[2]) < 0.06 * (before[3] - before[1])

    def _spelled(self, start: int, end: int) -> str:
        text = self.text[start:end]
        if self._missed or self._false:
            kept = (index for index in range(start, end) if index not in self._false)
            text = "".join(" " * (index in self._missed) + self.text[index] for index in kept)
        return cleaned(text).strip()

    def line(self, match: re.Match[str]) -> tuple[Line, int] | None:
        """The line, and by how many right angles it is turned."""
        words = [word.span() for word in _WORD.finditer(self.text, *match.span())]
        if not words:
            return None
        samples = {words[0][0], words[len(words) // 2][0], max(words[-1][0], words[-1][1] - 2)}
        fonts = sorted((*self._font(index), index) for index in samples)
        size, turns, _, _, typical = fonts[len(fonts) // 2]
        pdfium.FPDFText_GetCharOrigin(self._handle, typical, self._x, self._y)
        y = turned((self._x.value, self._y.value) * 2, turns)[1]
        bold, monospaced = all(font[2] for font in fonts), all(font[3] for font in fonts)
        spans = self._spans(words, turns, size)
        return (Line(spans, y, size, bold, monospaced), turns) if spans else None

    def _font(self, index: int) -> tuple[float, int, bool, bool]:
        """A character's size and turns, and whether it is bold and monospaced."""
        matrix = self._matrix
        pdfium.FPDFText_GetMatrix(self._handle, index, matrix)
        scale = math.hypot(matrix.c, matrix.d)
        size = abs(pdfium.FPDFText_GetFontSize(self._handle, index)) * scale
        turns = round(math.atan2(matrix.b, matrix.a) / (math.pi / 2)) % 4
        self._name.value = b""
        pdfium.FPDFText_GetFontInfo(self._handle, index, self._name, len(self._name), self._flags)
        if size < 2:  # a Type 3 font has its own scale, so measure the character
            _, bottom, _, top = turned(self._measured(index), turns)
            size = max(2, 1.4 * (top - bottom))
        return round(size * 2) / 2, turns, *_style(self._name.value)

    def _measured(self, index: int) -> Box:
        box = self._box
        pdfium.FPDFText_GetLooseCharBox(self._handle, index, box)
        return box.left, box.bottom, box.right, box.top

    def _spans(self, words: list[tuple[int, int]], turns: int, size: float) -> list[Span]:
        groups: list[list[Any]] = []  # start, end, left, right
        for start, end in words:
            first, last = self._measured(start), self._measured(end - 1)
            if turns:
                first, last = turned(first, turns), turned(last, turns)
            left, right = min(first[0], last[0]), max(first[2], last[2])
            group = groups[-1] if groups else None
            if group and left - group[3] < _WIDE_GAP * size:  # or runs from right to left
                group[1:] = end, min(group[2], left), max(group[3], right)
            else:
                groups.append([start, end, left, right])
        spans = (Span(self._spelled(a, b), left, right) for a, b, left, right in groups)
        return [span for span in spans if span.text]


@functools.lru_cache(maxsize=1024)
def _style(font: bytes) -> tuple[bool, bool]:
    name = font.rpartition(b"+")[2]  # a subset's name begins with six random letters
    return bool(_BOLD.search(name)), bool(_MONOSPACED.search(name))
