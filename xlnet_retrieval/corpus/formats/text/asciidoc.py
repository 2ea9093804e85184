"""AsciiDoc: kept as written, but for comments, anchors, attributes and the bytes of images."""

import re
from dataclasses import replace

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.text.lines import (
    Edit,
    edited,
    image_edits,
    lines_of,
    opening_title,
)
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Section

_HEADING = re.compile(r"(={1,6}|#{1,6})[ \t]++(\S.{0,300})")
_ATTRIBUTE = re.compile(r":!?([\w-]+)!?:(?:[ \t]++(.*))?")
_UNSHOWN = re.compile(r"//.*|\[\[[^\[\]]*\]\]|\[#[^\]]*\]|toc::\[\]")
_DELIMITER = re.compile(r"-{4,}|\.{4,}|\+{4,}|/{4,}|```")  # of a block that holds no markup
_REFERENCE = re.compile(r"\{([\w-]+)\}")
_INLINE = re.compile(r"\[\[[^\[\]]*\]\]|(?<!\w)([`*_]{1,2})(\S[^`*]*?)\1(?!\w)| =+$")
_UNDERLINES = "=-~^+"  # of the older headings in two lines, from the highest level down
_METADATA = ("author", "email", "revnumber", "revdate", "keywords", "description", "tags", "lang")
_LONGEST_VALUE = 200  # of an attribute that is written in place of each {reference}


def read_asciidoc(source: Source, text: str) -> Content:
    scan = _AsciiDocScanner(text, source)
    content = edited(text, scan.sections, scan.edits + image_edits(text))
    metadata = {
        name: re.split(r"\s*,\s*", value) if name in ("keywords", "tags") else value
        for name, value in scan.attributes.items()
        if name in _METADATA
    }
    return replace(content, title=opening_title(content), metadata=metadata)


class _AsciiDocScanner:
    def __init__(self, text: str, source: Source) -> None:
        self.sections: list[Section] = []
        self.edits: list[Edit] = []
        self.attributes: dict[str, str] = {}
        self._source, self._size = source, len(text)
        self._delimiter = ""  # of the block that is open
        self._opening: tuple[int, str] | None = None  # the line above, if it begins a paragraph
        self._is_fresh = True  # whether the next line would begin one
        for start, end, line in lines_of(text):
            self._take(line.rstrip(), start, end)

    def _take(self, line: str, start: int, end: int) -> None:
        opening, is_fresh = self._opening, self._is_fresh
        self._opening, self._is_fresh = None, True
        if self._delimiter:
            if self._delimiter[0] == "/":
                self.edits.append(Edit(start, end))
            self._delimiter = "" if line == self._delimiter else self._delimiter
        elif opening and _underlines(line, opening[1]):
            self._heading(opening[0], _UNDERLINES.index(line[0]) + 1, opening[1])
        elif _DELIMITER.fullmatch(line) or line.startswith("```"):
            self._delimiter = "```" if line[0] == "`" else line
            if line[0] == "/":
                self.edits.append(Edit(start, end))
        elif _UNSHOWN.fullmatch(line):
            self.edits.append(Edit(start, end))
        elif attribute := _ATTRIBUTE.fullmatch(line):
            self.attributes[attribute[1]] = attribute[2] or ""
            if len(attribute[2] or "") <= _LONGEST_VALUE:
                self.edits.append(Edit(start, end))
        elif line and not (line[0] == "[" and line[-1] == "]"):
            self._text(line, start, is_fresh)

    def _text(self, line: str, start: int, is_fresh: bool) -> None:
        for reference in _REFERENCE.finditer(line):
            value = self._value(reference)
            self.edits.append(Edit(start + reference.start(), start + reference.end(), value))
            self._size += len(value) - len(reference[0])
            self._source.limits.check_document(self._size, self._source.path)
        if is_fresh and (heading := _HEADING.fullmatch(line)):
            self._heading(start, len(heading[1]), heading[2])
            return
        self._is_fresh = False
        if is_fresh and line[0] not in ". \t" and len(line) < _LONGEST_VALUE:
            self._opening = (start, line)

    def _value(self, reference: re.Match[str]) -> str:
        value = self.attributes.get(reference[1], reference[0])
        return value if len(value) <= _LONGEST_VALUE else reference[0]

    def _heading(self, start: int, level: int, written: str) -> None:
        shown = _INLINE.sub(lambda found: found[2] or "", written)
        if heading := " ".join(_REFERENCE.sub(self._value, shown).split()):
            self.sections.append(Section(start, level, heading))


def _underlines(rule: str, title: str) -> bool:
    is_rule = len(rule) > 1 and rule[0] in _UNDERLINES and not rule.strip(rule[0])
    return is_rule and abs(len(rule) - len(title)) <= 1 and any(map(str.isalnum, title))
