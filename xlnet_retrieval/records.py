"""What goes into an index and what comes out."""

import operator
import re
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from xlnet_retrieval.errors import InputError

_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which SQLite and the tokenizers refuse. Offsets do not move."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


@dataclass(frozen=True)
class Document:
    """A text to index. Metadata is anything that JSON can hold.

    `source` names the file that the document came from. A document with a source never replaces
    one from another source. `page_starts` holds the offset in `text` at which each page begins,
    where there are pages.
    """

    id: str
    text: str
    title: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    source: str = field(default="", compare=False)
    page_starts: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name in ("id", "text", "title", "source"):
            value = getattr(self, name)
            if not isinstance(value, str):
                raise InputError(
                    f"document {self.id!r}: {name} is {type(value).__name__}; give it as a string"
                )
            object.__setattr__(self, name, well_formed(value))
        if not self.id:
            raise InputError("a document's id is empty; give each document an id")
        if not isinstance(self.metadata, dict):
            raise InputError(
                f"document {self.id!r}: metadata is {type(self.metadata).__name__}; give a dict"
            )
        object.__setattr__(self, "page_starts", self._checked_page_starts())

    def _checked_page_starts(self) -> tuple[int, ...]:
        try:
            starts = [operator.index(start) for start in self.page_starts]
        except TypeError:
            starts = [-1]
        if starts and (starts != sorted(starts) or starts[0] != 0 or starts[-1] > len(self.text)):
            raise InputError(
                f"document {self.id!r}: page_starts does not fit the text; "
                "give the offset of each page in order, beginning with 0"
            )
        return tuple(starts)


@dataclass(frozen=True)
class Passage:
    """The part `text[start:end]` of a document's text. `page` is None where there are no pages."""

    start: int
    end: int
    text: str
    score: float
    page: int | None = None


@dataclass(frozen=True)
class Hit:
    """A found document with its best passages, best first. Scores compare within one query."""

    id: str
    score: float
    title: str
    metadata: dict[str, Any]
    passages: list[Passage]
