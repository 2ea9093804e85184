"""The names and places by which a hit is shown, in a pipe and on a terminal."""

from collections.abc import Callable, Sequence

from xlnet_retrieval.cli.console import printable
from xlnet_retrieval.records import Hit, Passage

Highlight = Callable[[str], Sequence[tuple[int, int]]]

_MOST_COPIES = 3


def name_of(hit: Hit) -> str:
    name = hit.id if hit.index is None else f"[{hit.index}] {hit.id}"
    return printable(name).replace("\n", "\ufffd")


def place_of(hit: Hit, passage: Passage) -> tuple[str, str, str, str]:
    """A passage's section, page, line and span, as they are shown. Any but the last may be ''."""
    path = passage.section
    below_title = path[1:] if len(path) > 1 and path[0] == hit.title else path
    return (
        printable(one_line(" › ".join(below_title))),
        f"page {passage.page}" if passage.page else "",
        f"line {passage.line}" if passage.line else "",
        f"{passage.start}:{passage.end}",
    )


def copies_of(passage: Passage) -> str:
    """The first few documents that also hold a passage, or ''."""
    named, more = passage.copies[:_MOST_COPIES], len(passage.copies) - _MOST_COPIES
    rest = f" and {more} more" if more > 0 else ""
    return printable(one_line(f"also in {', '.join(named)}{rest}")) if named else ""


def one_line(text: str) -> str:
    return " ".join(text.split())
