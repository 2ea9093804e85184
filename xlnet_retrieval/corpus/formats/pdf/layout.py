"""The values that the steps of reading a PDF pass on: pages, lines and spans.

Lengths are in points. x runs along the text and y upwards, however the page is turned. An em is
the size of the type.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

Box = tuple[float, float, float, float]  # left, bottom, right, top

_WORD = re.compile(r"[^\W\d_]+")


@dataclass(slots=True)
class TextSpan:
    """Words of one line with no wide gap between them, or a table's cell with its line breaks."""

    text: str
    left: float
    right: float


@dataclass(slots=True, eq=False)
class Line:
    spans: list[TextSpan]
    y: float  # of the baseline
    size: float
    bold: bool = False
    monospaced: bool = False
    level: int = 0  # above 0 in a heading

    @property
    def text(self) -> str:
        return " ".join([span.text for span in self.spans])

    @property
    def left(self) -> float:
        return self.spans[0].left

    @property
    def right(self) -> float:
        return self.spans[-1].right


@dataclass(slots=True)
class Page:
    lines: list[Line] = field(default_factory=list)  # in reading order
    bottom: float = 0
    top: float = 0
    notes: list[str] = field(default_factory=list)  # comments, and text that runs another way
    is_scan: bool = False  # a picture, whose only text is at most a stamp
    is_recognized: bool = False  # its lines come from OCR, so their sizes and places are nominal


@dataclass(frozen=True, slots=True)
class Bookmark:
    """An entry of the outline. Pages count from 0."""

    title: str
    level: int
    page: int
    y: float | None


def body_size(pages: Iterable[Page]) -> float:
    """Return the font size of most of the text."""
    sizes: Counter[float] = Counter()
    for page in pages:
        for line in page.lines if not page.is_recognized else ():
            sizes[line.size] += len(line.text)
    return max(sizes, key=sizes.__getitem__, default=10)


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower())
