"""A man page as `man` prints it: headings by their indentation, and prose without its padding."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.text.lines import (
    Edit,
    edited,
    lines_of,
    moved,
    without_terminal_codes,
)
from xlnet_retrieval.records import Section

# A header or a footer ends in NAME(1). BSD's footer ends as it begins, with a date between.
_MARGIN_LINE = re.compile(r"(?:.*\s)?(\S+\(\d\w*\))|(\S.{0,30}?) {3,}+\S.{0,30}? {3,}+\2")
_OPTION = re.compile(r"[-+]{1,2}[\w\[<?#]")
_SHORT_OPTION = re.compile(r"(-\S{1,5}(?: \S{1,3})?) +(?=\S)")  # with its text on the same line
_HYPHEN = "\u2010"  # groff breaks words with this one, and writes other hyphens in ASCII
_SUBSECTION_INDENT = 3
_USUAL_INDENT = 7  # of prose, and of an option's text beyond the option


class _Line(NamedTuple):
    start: int
    end: int
    indent: int
    text: str


def rendered_content(written: str) -> Content:
    text = without_terminal_codes(written)
    lines = list(_lines(text))
    filled = [line for line in lines if line.text]
    margins = {line for line in (*filled[:1], *filled[-1:]) if _MARGIN_LINE.fullmatch(line.text)}
    width = max((line.indent + len(line.text) for line in margins), default=78)
    title = min(margins).text.split()[-1] if margins else ""
    edits = [Edit(line.start, line.end + 1) for line in margins]
    sections: list[Section] = []
    around, option_indent = Section(0, 0, ""), 0
    runs = [list(run) for _, run in groupby(lines, lambda line: (line.indent, bool(line.text)))]
    for run, below in zip(runs, [*runs[1:], []], strict=True):
        first = run[0]
        if not first.text or first in margins:
            continue
        if first.indent <= _SUBSECTION_INDENT:
            level = 2 if first.indent else 1
            sections += (
                around := Section(line.start, level, " ".join(line.text.split())) for line in run
            )
            option_indent = 0
        elif options := _options(run, below, around.level + 1):
            sections += options
            option_indent = first.indent
        elif first.indent <= option_indent and around.level:  # the list of options has ended
            sections.append(replace(around, start=first.start))
            option_indent = 0
        if len(run) == 1 or _is_wrapped(run, width):
            edits += (Edit(line.start, line.end, " ".join(line.text.split())) for line in run)
    content = edited(text, sections, edits)
    return replace(_with_words_joined(content), title=title)


def _lines(text: str) -> Iterator[_Line]:
    for start, _, line in lines_of(text):
        wide = line.expandtabs()
        yield _Line(start, start + len(line), len(wide) - len(wide.lstrip()), line.strip())


def _options(run: list[_Line], below: list[_Line], level: int) -> list[Section]:
    """Find the options that a run of lines names, if it opens the entry of one."""
    if run[0].indent > _USUAL_INDENT or not _OPTION.match(run[0].text):
        return []
    has_text_below = bool(below and below[0].text) and below[0].indent > run[0].indent
    column = below[0].indent - run[0].indent if has_text_below else _USUAL_INDENT
    last_row = max((line.start for line in run if "   " in line.text), default=-1)  # of a table
    found = []
    for line in (line for line in run if _OPTION.match(line.text)):
        short = _SHORT_OPTION.match(line.text)
        if short and (
            short.end() == column <= _USUAL_INDENT + 1 or (len(run) == 1 and short[0][-2] == " ")
        ):
            found.append(Section(line.start, level, short[1]))
        elif has_text_below and line.start > last_row:
            found.append(Section(line.start, level, " ".join(line.text.split())))
    return found


def _is_wrapped(run: list[_Line], width: int) -> bool:
    """Whether lines are prose, as against code or a table: most of them reach the margin."""
    full = sum(line.indent + len(line.text) > width - 15 for line in run[:-1])
    return 2 * full >= len(run) - 1 and not any("│" in line.text for line in run)


def _with_words_joined(content: Content) -> Content:
    """Move the end of each hyphenated word up to its line, which keeps every line's number."""
    broken = re.finditer(rf"{_HYPHEN}\n *+(\S++) ?", content.text)
    edits = [
        Edit(*word.span(), f"{word[1]}\n" if word[0][-1] == " " else word[1]) for word in broken
    ]
    joined = edited(content.text, content.sections, edits)
    return replace(joined, line_starts=tuple(moved(content.line_starts, edits)))
