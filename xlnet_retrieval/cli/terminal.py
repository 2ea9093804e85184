"""Hits laid out on a terminal, with marks, links and aligned tables."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.style import Style
from rich.text import Text

from xlnet_retrieval.cli.console import printable
from xlnet_retrieval.cli.hit_labels import Highlight, copies_of, name_of, one_line, place_of
from xlnet_retrieval.records import Hit, Passage
from xlnet_retrieval.text import ROW_OR_CODE

_KEEPS_ITS_LINE = re.compile(rf"\s*(?:[-*+•]\s|\d+[.)]\s|#|```)|{ROW_OR_CODE.pattern}")
_WIDEST_COLUMN = 32


def lay_out(hits: Sequence[Hit], highlight: Highlight) -> None:
    console = Console()

    def marked(text: str) -> Text:
        line = Text(printable(text))
        for start, end in highlight(line.plain):
            line.stylize("bold yellow", start, end)
        return line

    for rank, hit in enumerate(hits, 1):
        name = (name_of(hit), _linked("bold cyan", hit))
        title = Text("  ") + marked(one_line(hit.title)) if hit.title else ""
        score = (f"  ({hit.score:.2f})", "dim")
        console.print(Text.assemble(f"{rank}. ", name, title, score), soft_wrap=True)
        for passage in hit.passages:
            section, page, line, span = place_of(hit, passage)
            heading = marked(", ".join(filter(None, (section, page or line))) or f"[{span}]")
            heading.stylize_before(_linked("green", hit, passage))
            chance = "" if passage.confidence is None else f"confidence {passage.confidence:.2f}"
            if facts := ", ".join(filter(None, (chance, copies_of(passage)))):
                heading.append(f"  ({facts})", "dim")
            lines = list(_lines(passage.text))
            while len(lines) > 1 and lines[0].strip("# ") in passage.section:  # shown just above
                del lines[0]
            for part in (heading, *map(marked, lines)):
                console.print(Padding(part, (0, 0, 0, 3), expand=False))
        if hit.passages and rank < len(hits):
            console.print()


def _linked(style: str, hit: Hit, passage: Passage | None = None) -> Style:
    """A style that opens the hit's source, at the passage's page if it has one."""
    if not hit.source or not (Path(hit.source).is_absolute() or hit.source.startswith("http")):
        return Style.parse(style)
    link = hit.source if hit.source.startswith("http") else Path(hit.source).as_uri()
    link += f"#page={passage.page}" if passage and passage.page else ""
    return Style.parse(style) + Style(link=printable(one_line(link)))


def _lines(text: str) -> Iterator[str]:
    """A line for each paragraph, and for each list item, table row and line of code."""
    for block in re.split(r"\n\s*\n", "\n".join(text.splitlines())):
        for keeps, group in groupby(block.split("\n"), lambda x: bool(_KEEPS_ITS_LINE.match(x))):
            lines = list(group)
            yield from _aligned(lines) if keeps else [one_line(" ".join(lines))]


def _aligned(lines: list[str]) -> Iterator[str]:
    rows = [line.split("\t") for line in lines]
    columns = zip_longest(*(row for row in rows if len(row) > 1), fillvalue="")
    widths = [min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in columns]
    for row in rows:
        cells = (
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=False)
        )
        yield " │ ".join(cells).rstrip() if len(row) > 1 else row[0]
