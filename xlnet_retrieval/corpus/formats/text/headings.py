"""Underlined and numbered headings in plain text.

The rules favour precision: a missed heading costs little, but a false one mislabels the text below.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from xlnet_retrieval.corpus.formats.text.lines import line_above
from xlnet_retrieval.records import Section

# Patterns begin with a line feed, which is far quicker to look for than the start of a line.
_RULE = re.compile(r"""\n(([=\-~^*#+_"'`.:])\2++)[ \t]*+(?=\n|\Z)""")
_NUMBERED = re.compile(
    r"""\n\n[ \t\f]{0,40}+(?P<line>
        (?: (?P<word>(?=[A-Z])(?i:part|book|chapter|article|section|appendix))[ \xa0]
            (?P<label>[0-9]{1,3}(?:\.[0-9]{1,3}){0,4}|[IVXLC]{1,8}|[A-Z])\b[.:]?
          | (?P<number>[0-9]{1,3}(?:\.[0-9]{1,3}){0,4})\.?(?=[ \t\xa0]) )
        (?P<title>[ \t\xa0][^\n]{0,80}+)? )(?=\n(?P<below>[^\n]{0,200}))""",
    re.VERBOSE,
)
# Columns, a time of day, a log's level, code, or the dots that lead to a page number.
_NOT_A_TITLE = re.compile(
    r"\S(?:\t| {3})|[|{}=]|\d:\d\d|\b(?:DEBUG|INFO|WARN|ERROR|TRACE)\b"
    r"|\. ?\. ?\. ?\.|[,;]$|^[-*>#$] "
)
_WIDE = re.compile("[\\u2e80-\\uffff]")
_RANKS = {"part": 0, "book": 0, "chapter": 1, "article": 1, "appendix": 1, "section": 2}
_ROMAN = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}
_LONGEST_TITLE = 100
_SHORTEST_BODY = 20


class Underlined(NamedTuple):
    """A line with a rule below it, and nothing but a blank line or the same rule above."""

    start: int
    title: str
    rule: str
    has_overline: bool


class _Numbered(NamedTuple):
    start: int
    end: int
    word: str  # such as "chapter", or "" for a bare number
    number: tuple[int, ...]
    heading: str


def plain_sections(text: str) -> list[Section]:
    """Find a text's headings. Where some are underlined, numbers alone make none.

    >>> [(s.level, s.heading) for s in plain_sections("Tides\\n=====\\n\\nHigh at noon.\\n")]
    [(1, 'Tides')]
    """
    lines = [line for line in underlined(text) if _is_title(line.title) and len(line.rule) > 2]
    loose = [line for line in lines if not _fits(line) and _may_be_ruled_off(line)]
    # Logs and forms repeat the same few lines above their rules.
    different = len({re.sub(r"\d+", "", line.title) for line in loose})
    if different * 2 <= len(loose) or (different == 1 and loose[0].start > 0):
        loose = []
    ruled = by_style(sorted([*filter(_fits, lines), *loose]))
    if len(ruled) > 1:
        return ruled
    numbered = _numbered_sections(text)
    if ruled and numbered and ruled[0].start < numbered[0].start:  # the document's title
        return ruled + [Section(s.start, s.level + 1, s.heading) for s in numbered]
    return numbered or ruled


def underlined(text: str) -> Iterator[Underlined]:
    done = 0  # where the last heading ends
    for rule in _RULE.finditer(text):
        start, title = line_above(text, rule.start(1))
        if start < done or not any(map(str.isalnum, title[:_LONGEST_TITLE])):
            continue
        over, above = line_above(text, start) if start > done else (start, "")
        has_overline = above.rstrip() == rule[1]
        if has_overline or not (above.strip() or title[0].isspace()):
            yield Underlined(over if has_overline else start, title.strip(), rule[1], has_overline)
            done = rule.end() + 1


def by_style(lines: Sequence[Underlined]) -> list[Section]:
    """Give each style of rule a level, in the order in which the styles first appear."""
    levels: dict[tuple[str, bool], int] = {}
    return [
        Section(start, levels.setdefault((rule[0], over), len(levels) + 1), " ".join(title.split()))
        for start, title, rule, over in lines
    ]


def _is_title(line: str) -> bool:
    return len(line) <= _LONGEST_TITLE and not _NOT_A_TITLE.search(line)


def _fits(line: Underlined) -> bool:
    # A Chinese or Japanese character is two columns wide.
    width = len(line.title) + (0 if line.title.isascii() else len(_WIDE.findall(line.title)))
    return len(line.title) - 1 <= len(line.rule) <= width + 2 and line.rule[0] not in "`.\"'"


def _may_be_ruled_off(line: Underlined) -> bool:
    """Whether a line may be a heading, though its rule is of another length."""
    is_sentence = line.title[0].islower() or re.search(r": |[.!?:\"'”]$", line.title)
    is_short = len(line.title.split()) <= 8
    return is_short and not is_sentence and len(line.rule) > 3 and line.rule[0] in "=-~"


def _numbered_sections(text: str) -> list[Section]:
    lines = _counting(_above_text(list(_numbered_lines(text)), text))
    depths = [(_RANKS.get(line.word, 1) + len(line.number)) for line in lines]
    levels = sorted(set(depths))
    return [
        Section(line.start, levels.index(depth) + 1, line.heading)
        for line, depth in zip(lines, depths, strict=True)
    ]


def _numbered_lines(text: str) -> Iterator[_Numbered]:
    for found in _NUMBERED.finditer(f"\n\n{text}"):
        title, below = (found["title"] or "").strip(" \t\xa0-–—:"), found["below"]
        if title[:1].islower() or not _is_title(title) or title.endswith(("!", '"', "”")):
            continue
        if not found["word"] and (not title[:1].isalpha() or ": " in title):
            continue
        if title.endswith(".") and not _is_title_case(title):
            continue
        # With no blank line below, it must be plain that the line was not merely wrapped.
        is_whole = below[:1].isupper() and len(below) > 1.5 * len(found["line"])
        if below.strip() and not is_whole and not (found["word"] and not title):
            continue
        start, end = (offset - 2 for offset in found.span("line"))
        word, number = (found["word"] or "").lower(), _number(found["label"] or found["number"])
        yield _Numbered(start, end, word, number, " ".join(found["line"].split()))


def _is_title_case(title: str) -> bool:
    *words, last = title.split()
    return not last[0].islower() and not any(word.islower() for word in words if len(word) > 4)


def _number(label: str) -> tuple[int, ...]:
    if label[0].isdigit():
        return tuple(map(int, label.split(".")))
    if not set(label) <= _ROMAN.keys():
        return (ord(label) - ord("A") + 1,)
    values = [_ROMAN[letter] for letter in label]
    return (sum(-value if value < after else value for value, after in pairwise([*values, 0])),)


def _above_text(lines: list[_Numbered], text: str) -> list[_Numbered]:
    """Drop the lines that follow each other with nothing between: a list, or the contents."""
    listed = set()
    for line, after in pairwise(lines):
        is_next = after.word == line.word and len(after.number) <= len(line.number)
        if is_next and len(text[line.end : after.start].strip()) < _SHORTEST_BODY:
            listed.add(line)
            if after.number > line.number:  # or else the text begins, below its contents
                listed.add(after)
    return [line for line in lines if line not in listed and line.end + 2 < len(text)]


def _counting(lines: list[_Numbered]) -> list[_Numbered]:
    """Keep the lines whose numbers count on from, or up to, a neighbour's."""
    kept: set[_Numbered] = set()
    for word in {line.word for line in lines}:
        series = [line for line in lines if line.word == word]
        linked = {
            line
            for pair in pairwise(series)
            if _follows(*(n.number for n in pair))
            for line in pair
        }
        if linked and (word or min(line.number for line in linked)[-1] <= 1):
            kept |= linked
    return sorted(kept)


def _follows(before: tuple[int, ...], number: tuple[int, ...]) -> bool:
    """Whether `number` comes next: after 2.3, that is 2.3.1, 2.4, 3 or 3.1."""
    for depth, (old, new) in enumerate(zip((*before, 0), number, strict=False)):
        if old != new:
            return new == old + 1 and all(part <= 1 for part in number[depth + 1 :])
    return False
