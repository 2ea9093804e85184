"""Printing hits: one line for each passage in a pipe, and laid out on a terminal."""

import os
import sys
from collections.abc import Callable, Sequence

from xlnet_retrieval.cli.console import printable
from xlnet_retrieval.records import Hit, Passage

Highlight = Callable[[str], Sequence[tuple[int, int]]]


def print_hits(hits: Sequence[Hit], highlight: Highlight) -> None:
    """`highlight` gives the spans of a text to mark, which only a terminal shows."""
    if sys.stdout.isatty() or os.environ.get("FORCE_COLOR"):
        from xlnet_retrieval.cli.terminal import lay_out  # rich is a tenth of a search's time

        lay_out(hits, highlight)
        return
    for rank, hit in enumerate(hits, 1):
        title = f"  {one_line(hit.title)}" if hit.title else ""
        print(printable(f"{rank}. {name_of(hit)}{title}  ({hit.score:.2f})"))
        for passage in hit.passages:
            section, page, line, span = place_of(hit, passage)
            place = f"[{', '.join(filter(None, (page, span)))}] "
            place += f"({', '.join(filter(None, (section, line)))}) " if section or line else ""
            print(printable(f"   {place}{one_line(passage.text)}"))
        if hit.passages and rank < len(hits):
            print()
    sys.stdout.flush()  # here, where a closed pipe ends the command quietly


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


def one_line(text: str) -> str:
    return " ".join(text.split())
