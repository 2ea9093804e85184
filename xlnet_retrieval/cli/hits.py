"""Printing hits: one line for each passage in a pipe, and laid out on a terminal."""

import os
import sys
from collections.abc import Sequence

from xlnet_retrieval.cli.console import printable
from xlnet_retrieval.cli.hit_labels import Highlight, copies_of, name_of, one_line, place_of
from xlnet_retrieval.records import Hit


def print_hits(hits: Sequence[Hit], highlight: Highlight) -> None:
    """Print the hits. On a terminal, `highlight` gives the spans of a text to mark."""
    if sys.stdout.isatty() or os.environ.get("FORCE_COLOR"):
        from xlnet_retrieval.cli.terminal import lay_out  # here, since rich is slow to import

        lay_out(hits, highlight)
        return
    for rank, hit in enumerate(hits, 1):
        title = f"  {one_line(hit.title)}" if hit.title else ""
        print(printable(f"{rank}. {name_of(hit)}{title}  ({hit.score:.2f})"))
        for passage in hit.passages:
            section, page, line, span = place_of(hit, passage)
            place = f"[{', '.join(filter(None, (page, span)))}] "
            more = ", ".join(filter(None, (section, line, copies_of(passage))))
            place += f"({more}) " if more else ""
            print(printable(f"   {place}{one_line(passage.text)}"))
        if hit.passages and rank < len(hits):
            print()
    sys.stdout.flush()  # here, where a closed pipe ends the command quietly
