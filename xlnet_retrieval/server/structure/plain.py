"""Elements from the plain layout that `corpus/formats/builder.py` writes, and from text files."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from xlnet_retrieval.records import Section
from xlnet_retrieval.search.passages.context import ROW
from xlnet_retrieval.server.structure.elements import Element, Fragment, TextRun

Line = re.Match[str]

_LINE = re.compile(r"^.*$", re.MULTILINE)
_ITEM = re.compile(
    r"""[ ]*+ (?: (?P<bullet>[-*+•◦▪])
                | (?P<number> \(? (?:\d{1,3}(?:\.\d{1,3})*|[A-Za-z]|[ivxlc]{2,6}|[IVXLC]{2,6}) [.)]
                            | \d{1,3}(?:\.\d{1,3})+ (?![ ][a-z]) ) ) [ ]++(?=\S)""",
    re.VERBOSE,
)
_RULE = re.compile(r"""\s*+([=\-~^*#+_"'`.:])(?: ?\1){2,}+\s*+$""")
_HEADING_SIGNS = re.compile(r"\s*+(?:(?:=++|#++) ++)?")
_ALIGNED = re.compile(r"\S {3,}+\S|^\s*+[+|].*[+|]\s*$")
_NOT_A_LETTER = re.compile(r"[\W_]+")
_WRAPPED = range(45, 101)  # the lengths of lines that an editor has wrapped
_DEEPEST_LIST = 8


def elements(fragment: Fragment, sections: Sequence[Section]) -> list[Element]:
    lines = list(_LINE.finditer(fragment.text))
    starts, found, done = [line.start() for line in lines], list[Element](), 0
    for section in sections:
        at = bisect_right(starts, section.start - fragment.origin + fragment.lead) - 1
        if at >= done and (written := _heading_line(section, lines[at : at + 3])):
            title, count = written
            start = title.end() - len(_bare(title))
            heading = Element("heading", fragment.runs(start, title.end()), section.level)
            found += [*_body(fragment, lines[done:at]), heading]
            done = at + count
    return [*found, *_body(fragment, lines[done:])]


def _heading_line(section: Section, lines: Sequence[Line]) -> tuple[Line, int] | None:
    """Find a heading's line, and its number of lines with any rules. None if it is not written."""
    at = int(len(lines) > 1 and bool(_RULE.match(lines[0][0])))
    if at + 1 < len(lines) and _RULE.match(lines[at + 1][0]):
        return lines[at], at + 2
    shown = _bare(lines[at])
    is_same = _NOT_A_LETTER.sub("", shown) == _NOT_A_LETTER.sub("", section.heading)
    return (lines[at], at + 1) if is_same and shown.strip() else None


def _bare(title: Line) -> str:
    return _HEADING_SIGNS.sub("", title[0], count=1)


def _body(fragment: Fragment, lines: Sequence[Line]) -> Iterator[Element]:
    by_blank = groupby(lines, lambda line: bool(line[0].strip()))
    groups = [list(group) for has_text, group in by_blank if has_text]
    for is_code, some in groupby(groups, _is_indented):
        if is_code:
            yield _code(fragment, [line for group in some for line in group])
            continue
        for group in some:
            for is_row, run in groupby(group, lambda line: bool(ROW.match(line[0]))):
                yield from (_rows if is_row else _prose)(fragment, list(run))


def _is_indented(lines: Sequence[Line]) -> bool:
    # One long sentence is a paragraph with an indent.
    if len(lines) == 1 and len(lines[0][0]) > _WRAPPED.stop and lines[0][0].rstrip()[-1] in ".!?”":
        return False
    return all(line[0].startswith("    ") for line in lines)


def _code(fragment: Fragment, lines: Sequence[Line]) -> Element:
    indent = min(len(line[0]) - len(line[0].lstrip(" ")) for line in lines)
    ends = [*(line.start() for line in lines[1:]), lines[-1].end()]
    spans = ((line.start() + indent, end) for line, end in zip(lines, ends, strict=True))
    return Element("code", [run for span in spans for run in fragment.runs(*span)])


def _rows(fragment: Fragment, lines: Sequence[Line]) -> Iterator[Element]:
    """A table, unless the tabs only indent lines or align them loosely."""
    counts = [line[0].count("\t") for line in lines]
    is_ragged = max(counts) * len(counts) > 4 * sum(counts)
    if not any("\t" in line[0].lstrip() for line in lines):
        yield from _prose(fragment, lines) if len(lines) == 1 else [_code(fragment, lines)]
    elif is_ragged or (len(set(counts)) > 1 and "\t\t" in lines[0][0].strip()):
        yield _code(fragment, lines)
    else:
        yield Element("table", [_row(fragment, line, max(counts) + 1) for line in lines])


def _row(fragment: Fragment, line: Line, width: int) -> Element:
    cells, start = [], line.start()
    for cell in line[0].split("\t"):
        cells.append(Element("cell", fragment.runs(start, start + len(cell))))
        start += len(cell) + 1
    return Element("row", cells + [Element("cell") for _ in range(width - len(cells))])


def _prose(fragment: Fragment, lines: Sequence[Line]) -> Iterator[Element]:
    if len(lines) == 1 and _RULE.match(lines[0][0]):
        yield Element("rule")
        return
    first = next((at for at in range(len(lines)) if _begins_list(lines, at)), len(lines))
    aligned = sum(bool(_ALIGNED.search(line[0])) for line in lines[:first])
    if aligned > max(first / 2, 1):  # columns made of spaces
        yield _code(fragment, lines)
        return
    if first:
        yield Element("paragraph", _flowed(fragment, lines[:first], lines[0].start()))
    if first < len(lines):
        yield _list(fragment, lines[first:])


def _begins_list(lines: Sequence[Line], at: int) -> bool:
    """Whether a line is an item, and not prose that was wrapped before a dash or a number."""
    above = lines[at - 1][0].rstrip() if at else ""
    return bool(_ITEM.match(lines[at][0])) and (len(above) < _WRAPPED.start or above[-1] in ":.")


def _list(fragment: Fragment, lines: Sequence[Line]) -> Element:
    markers = [
        (at, marker)
        for at, line in enumerate(lines)
        if (marker := _ITEM.match(fragment.text, *line.span()))
    ]
    opened: list[tuple[int, Element]] = []  # lists, each with its indent
    last = Element("item")
    for (at, marker), end in zip(markers, [*(at for at, _ in markers[1:]), None], strict=True):
        indent = marker.start(marker.lastgroup or 0) - marker.start()
        while len(opened) > 1 and indent < opened[-1][0]:
            opened.pop()
        if not opened or (indent > opened[-1][0] and len(opened) < _DEEPEST_LIST):
            opened.append((indent, Element("list")))
            last.children.append(opened[-1][1])
        sign = fragment.runs(*marker.span("number")) if marker["number"] else [TextRun(None, "•")]
        words = _flowed(fragment, lines[at:end], marker.end(), is_wrapped=True)
        last = Element("item", [Element("marker", sign), Element("paragraph", words)])
        opened[-1][1].children.append(last)
    return opened[0][1]


def _flowed(
    fragment: Fragment, lines: Sequence[Line], start: int, is_wrapped: bool = False
) -> list[TextRun]:
    """Lines as one text. Where an editor wrapped them, each break becomes a space."""
    if not is_wrapped and all(len(line[0]) in _WRAPPED for line in lines[:-1]):
        goes_on = sum(line[0].lstrip()[0].islower() for line in lines[1:])
        is_wrapped = 3 * goes_on >= len(lines) - 1
    if not is_wrapped:
        return fragment.runs(start, lines[-1].end())
    indents = (len(line[0]) - len(line[0].lstrip()) for line in lines[1:])
    starts = [start, *(line.start() + n for line, n in zip(lines[1:], indents, strict=True))]
    ends = [*(below.start() for _, below in pairwise(lines)), lines[-1].end()]
    runs = [run for span in zip(starts, ends, strict=True) for run in fragment.runs(*span)]
    return [TextRun(run.start, run.text.replace("\n", " ")) for run in runs]
