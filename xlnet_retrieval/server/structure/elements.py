"""What the page shows of a text: a tree whose leaves are runs of that text, never HTML."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass
class TextRun:
    """Text that stands at `start` in the document, or at None if it is added or repeated.

    A hidden run is markup, such as a link's address. The page shows it when a match lies in it.
    """

    start: int | None
    text: str
    hidden: bool = False


@dataclass
class Element:
    """`value` is a heading's level, a page's number or a link's address."""

    kind: str
    children: list[Any] = field(default_factory=list)  # elements and runs
    value: int | str | None = None


class Fragment(NamedTuple):
    """A piece of a document, after `lead` characters that give its context, such as a header."""

    text: str
    lead: int
    origin: int  # the document's offset of `text[lead]`

    def offset(self, at: int) -> int | None:
        return self.origin + at - self.lead if at >= self.lead else None

    def runs(self, start: int, end: int) -> list[TextRun]:
        cut = min(max(self.lead, start), end)
        spans = ((start, cut), (cut, end))
        return [TextRun(self.offset(a), self.text[a:b]) for a, b in spans if a < b]
