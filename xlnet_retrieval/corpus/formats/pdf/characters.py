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

from xlnet_retrieval.corpus.formats.hidden import HiddenText
from xlnet_retrieval.corpus.formats.pdf.layout import Box, Line, Page, TextSpan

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
# TeX draws an accent apart from its letter. These are the accents, and their combining forms.
_ACCENTS = {
    **{accent: unicodedata.normalize("NFKD", accent)[-1] for accent in "¨´¸¯˘˙˚˛˜˝"},
    **{"`": "\u0300", "ˋ": "\u0300", "^": "\u0302", "ˆ": "\u0302", "~": "\u0303", "ˇ": "\u030c"},
}
_ACCENT = re.compile(f"[{re.escape(''.join(_ACCENTS))}]")
_ENDS_IN_DIGIT = re.compile(r"\w[\w.,)−–-]{0,30}\d")
_OPENS_WITH_DIGIT = re.compile(r"^\d\S{1,3}", re.MULTILINE)
_UNBROKEN = re.compile("[!-\u058f\u2010-\u2212]{3,}")  # in scripts that part words by spaces
_INNER_SPACE = re.compile(r"(?<=[A-Za-eg-z]) (?=[a-eg-ik-z])")  # f and j overhang a real space
_WIDE_GAP = 0.9  # ems
_NARROWEST_SPACE = 0.17  # ems
_LEAST_RISE = 0.2  # ems, of a power or a footnote's mark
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
    return unicodedata.normalize("NFC", _NOT_TEXT.sub("", text.translate(_SPELLINGS)))


def rotated(box: Box, turns: int) -> Box:
    """Rotate a box clockwise by `turns` right angles, so that rotated text runs level."""
    left, bottom, right, top = box
    for _ in range(turns):
        left, bottom, right, top = bottom, -right, top, -left
    return left, bottom, right, top


def read_text(
    textpage: Any, box: Box, unseen: list[int], spacing: Spacing, hidden: HiddenText
) -> tuple[Page, int]:
    """Read a page's lines, and say by how many right angles most of them are turned."""
    characters = _Characters(textpage)
    hidden.leaves_out(characters.blank_out(unseen))
    characters.find_missed_spaces(spacing)
    characters.find_accents()
    characters.find_powers()
    characters.find_footnote_labels()
    found = [
        (line, turns)
        for line, turns in filter(None, map(characters.line, _LINE.finditer(characters.text)))
        if _is_within(line, rotated(box, turns)) or not hidden.leaves_out(line.text)
    ]
    lengths: Counter[int] = Counter()
    for line, turns in found:
        lengths[turns] += len(line.text)
    usual = max(lengths, key=lengths.__getitem__, default=0)
    _, bottom, _, top = rotated(box, usual)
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


def _is_within(line: Line, page: Box) -> bool:
    """Whether any of a line lies on the page. Cropping a page keeps the text that it cuts off."""
    left, bottom, right, top = page
    return line.right > left and line.left < right and bottom - line.size < line.y < top


def _goes_on(line: Line, rest: Line) -> bool:
    """Whether two lines are one, which PDFium broke at a raised or lowered character."""
    em = max(line.size, rest.size)
    return abs(line.y - rest.y) < 0.5 * em and rest.left > line.right - 0.5 * em


def _extend(line: Line, rest: Line) -> None:
    joint, touches = " ", rest.left - line.right < 0.1 * line.size
    is_raised = rest.y - line.y > _LEAST_RISE * line.size and rest.size < line.size
    if touches and is_raised and line.text[-1].isalnum() and rest.text.lstrip("−-")[:1].isdigit():
        joint = "^"
    elif touches and rest.text[0] in ",.;:)" and line.text[-1].isdigit():
        joint = ""
    if len(rest.text) > len(line.text):
        line.y, line.size = rest.y, rest.size
    line.bold &= rest.bold
    line.monospaced &= rest.monospaced
    if rest.left - line.right < _WIDE_GAP * line.size:
        last, first = line.spans[-1], rest.spans.pop(0)
        last.text, last.right = f"{last.text}{joint}{first.text}", first.right
    line.spans += rest.spans


class _Characters:
    """The characters of one page. Offsets in `text` are PDFium's own."""

    def __init__(self, textpage: Any) -> None:
        self._handle = textpage.raw
        self._box, self._matrix = pdfium.FS_RECTF(), pdfium.FS_MATRIX()
        self._name, self._flags = ctypes.create_string_buffer(256), ctypes.c_int()
        self._x, self._y = ctypes.c_double(), ctypes.c_double()
        self._respelled: dict[int, str] = {}  # what to write in place of some characters
        count = textpage.count_chars()
        self.text = textpage.get_text_range() if count else ""
        if len(self.text) != count:  # it leaves out some characters, and pairs up others
            codes = (pdfium.FPDFText_GetUnicode(self._handle, index) for index in range(count))
            self.text = "".join(chr(code if code <= 0x10FFFF else 0xFFFD) for code in codes)

    def blank_out(self, offsets: list[int]) -> str:
        """Put spaces in place of these characters, and return the words that they made."""
        if not offsets:
            return ""
        kept, taken = list(self.text), [" "] * len(self.text)
        for offset in offsets:
            if not kept[offset].isspace():
                kept[offset], taken[offset] = " ", kept[offset]
        self.text = "".join(kept)
        return "".join(taken)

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
            self._respelled |= dict.fromkeys(filter(self._has_no_width, spaces), "")
        self._respelled |= {index: f" {self.text[index]}" for index in itertools.chain(*gaps)}

    def find_accents(self) -> None:
        """Join each accent to the letter that it is drawn over or under."""
        for accent in (found.start() for found in _ACCENT.finditer(self.text)):
            for step in (1, -1):
                gap = self.text[accent + step : accent + step + 1] == " "
                letter = accent + step * (1 + gap)
                if self.text[letter : letter + 1].isalpha() and self._is_over(accent, letter):
                    base = self._respelled.get(letter, self.text[letter]).replace("ı", "i")
                    self._respelled[letter] = base + _ACCENTS[self.text[accent]]
                    self._respelled |= dict.fromkeys(range(accent, letter, step), "")
                    break

    def _is_over(self, accent: int, letter: int) -> bool:
        turns = self._font(letter)[1]
        over, under = (rotated(self._measured(index), turns) for index in (accent, letter))
        is_on_its_line = over[1] < under[3] and under[1] < over[3]
        return is_on_its_line and under[0] < (over[0] + over[2]) / 2 < under[2]

    def find_powers(self) -> None:
        """Put ^ before the raised digits that end a word or a number, or 2^31 would be 231."""
        for word in _ENDS_IN_DIGIT.finditer(self.text):
            start, last = word.start(), word.end() - 1
            first_x, first_y = self._origin(start)
            x, y = self._origin(last)
            if min(abs(x - first_x), abs(y - first_y)) < 1:  # level, whichever way the line runs
                continue
            size, turns, *_ = self._font(start)
            level = self._baseline(start, turns) + _LEAST_RISE * size
            raised = (n for n in range(start, last + 1) if self._baseline(n, turns) > level)
            if (index := next(raised, None)) and self._font(index)[0] < size:
                self._respelled[index] = f"^{self.text[index]}"

    def find_footnote_labels(self) -> None:
        """Put a space after the raised digits that open a line, or they would join its word."""
        for opening in _OPENS_WITH_DIGIT.finditer(self.text):
            size, turns, *_ = self._font(opening.start())
            level = self._baseline(opening.start(), turns) - _LEAST_RISE * size
            lower = (n for n in range(*opening.span()) if self._baseline(n, turns) < level)
            if (index := next(lower, None)) and self._font(index)[0] > size:
                self._respelled[index] = f" {self._respelled.get(index, self.text[index])}"

    def _origin(self, index: int) -> tuple[float, float]:
        pdfium.FPDFText_GetCharOrigin(self._handle, index, self._x, self._y)
        return self._x.value, self._y.value

    def _baseline(self, index: int, turns: int) -> float:
        return rotated(self._origin(index) * 2, turns)[1]

    def _gaps(self, start: int, end: int) -> list[int]:
        """List the characters in a word that have a gap as wide as a space before them."""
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
        if not self._respelled.keys().isdisjoint(range(start, end) if self._respelled else ()):
            text = "".join(self._respelled.get(n, self.text[n]) for n in range(start, end))
        return cleaned(text).strip()

    def line(self, match: re.Match[str]) -> tuple[Line, int] | None:
        """Measure a line of text. Return it with its rotation, in right angles."""
        words = [word.span() for word in _WORD.finditer(self.text, *match.span())]
        if not words:
            return None
        samples = {words[0][0], words[len(words) // 2][0], max(words[-1][0], words[-1][1] - 2)}
        fonts = sorted((*self._font(index), index) for index in samples)
        size, turns, _, _, typical = fonts[len(fonts) // 2]
        y = self._baseline(typical, turns)
        bold, monospaced = all(font[2] for font in fonts), all(font[3] for font in fonts)
        spans = self._spans(words, turns, size)
        return (Line(spans, y, size, bold, monospaced), turns) if spans else None

    def _font(self, index: int) -> tuple[float, int, bool, bool]:
        """Return a character's size and rotation, and whether it is bold and monospaced."""
        matrix = self._matrix
        pdfium.FPDFText_GetMatrix(self._handle, index, matrix)
        scale = math.hypot(matrix.c, matrix.d)
        size = abs(pdfium.FPDFText_GetFontSize(self._handle, index)) * scale
        turns = round(math.atan2(matrix.b, matrix.a) / (math.pi / 2)) % 4
        self._name.value = b""
        pdfium.FPDFText_GetFontInfo(self._handle, index, self._name, len(self._name), self._flags)
        if size < 2:  # a Type 3 font has its own scale, so measure the character
            _, bottom, _, top = rotated(self._measured(index), turns)
            size = max(2, 1.4 * (top - bottom))
        return round(size * 2) / 2, turns, *_style(self._name.value)

    def _measured(self, index: int) -> Box:
        box = self._box
        pdfium.FPDFText_GetLooseCharBox(self._handle, index, box)
        return box.left, box.bottom, box.right, box.top

    def _spans(self, words: list[tuple[int, int]], turns: int, size: float) -> list[TextSpan]:
        groups: list[list[Any]] = []  # start, end, left, right
        for start, end in words:
            first, last = self._measured(start), self._measured(end - 1)
            if turns:
                first, last = rotated(first, turns), rotated(last, turns)
            left, right = min(first[0], last[0]), max(first[2], last[2])
            group = groups[-1] if groups else None
            if group and left - group[3] < _WIDE_GAP * size:  # or runs from right to left
                group[1:] = end, min(group[2], left), max(group[3], right)
            else:
                groups.append([start, end, left, right])
        spans = (TextSpan(self._spelled(a, b), left, right) for a, b, left, right in groups)
        return [span for span in spans if span.text]


@functools.lru_cache(maxsize=1024)
def _style(font: bytes) -> tuple[bool, bool]:
    name = font.rpartition(b"+")[2]  # a subset's name begins with six random letters
    return bool(_BOLD.search(name)), bool(_MONOSPACED.search(name))
