"""Markdown and MDX: kept as written, but for front matter, contents and the bytes of images.

Headings are found by a scan for the few lines that matter, since a whole parse would take many
times as long as the rest of reading. The tests compare it with a CommonMark parser.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, BinaryIO

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.text.front_matter import front_matter
from xlnet_retrieval.corpus.formats.text.lines import (
    Edit,
    edited,
    image_edits,
    line_above,
    opening_title,
    whole_text,
)
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Document, Section
from xlnet_retrieval.text import composed

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_ITEM = r"(?:[-*+]|[0-9]{1,9}[.)])[ \t]++"
_LINE = re.compile(
    rf"""\n(?:
        [ ]{{0,3}}+(?: (?P<hashes>\#{{1,6}}+)(?P<atx>[ \t][^\n]*+|)
                     | (?P<rule>=++|-++)[ \t]*+
                     | <h(?P<digit>[1-6])\b(?P<html>[^\n]*)</h[1-6]>[ \t]*+
                     | <(?P<raw>!--|(?:pre|script|style|textarea)\b)[^\n]*+ )
      | (?P<indent>[ \t]*+(?:{_ITEM})?)(?P<fence>`{{3,}}+(?![^\n]*`)|~{{3,}}+)[^\n]*+
      | (?P<entry>[ \t]*+{_ITEM}(?:[0-9.]++[ ])?\[[^\n\]]*+\]\(\#[^\n)]*+\)[ \t]*+)
      | (?P<module>(?:import|export)[ ][^\n]*+)
    )(?=\n|\Z)""",
    re.VERBOSE,
)
_OTHER_BLOCK = re.compile(rf" {{0,3}}(?:[>|<]|{_ITEM}|[*_ ]{{3,}}$)")
_MARKUP = re.compile(r"[\\`*\[<&~]|(?<![^\W_])_")
_SHOWN_FIELDS = ("subtitle", "description", "summary", "abstract")
_LONGEST_HEADING = 500
_FEWEST_ENTRIES = 3  # of a table of contents


def read_markdown(source: Source, stream: BinaryIO) -> Iterator[Document]:
    text = whole_text(source, stream)
    fields, body = front_matter(text, source)
    scan = _Scan(text, body, is_mdx=source.format == "mdx")
    # A page shows these above its text.
    shown = [value for key in _SHOWN_FIELDS if isinstance(value := fields.get(key), str)]
    opening = Edit(0, body, "".join(f"{value.strip()}\n\n" for value in shown))
    edits = [*([opening] if body else []), *scan.edits, *image_edits(text)]
    content = edited(text, scan.sections, edits)
    named = next((key for key in fields if key.lower() == "title"), "")
    title = " ".join(str(fields.pop(named, None) or "").split()) or _title(content, opening)
    yield source.document_of(replace(content, title=title, metadata=fields))


def _title(content: Content, opening: Edit) -> str:
    blanked = " " * len(opening.new) + content.text[len(opening.new) :]
    return opening_title(replace(content, text=blanked))


@cache
def markdown_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt().enable(["table", "strikethrough"])


class _Scan:
    """Finds the headings of a text, and what to cut from it, outside its blocks of code."""

    def __init__(self, text: str, start: int, is_mdx: bool) -> None:
        self.sections: list[Section] = []
        self.edits: list[Edit] = []
        # With a line feed in front, a match begins at the offset that its line has in `text`.
        self._text, self._padded, self._is_mdx = text, f"\n{text}", is_mdx
        self._entries: list[Edit] = []
        done = start
        while line := _LINE.search(self._padded, done):
            done = self._take(line, done)
        self._end_contents()

    def _take(self, line: re.Match[str], done: int) -> int:
        """Deal with a line, and return the offset of the next one that can matter."""
        start, end = line.span()
        if line["hashes"]:
            # Closing hashes need a space before them, so "C#" keeps its own.
            bare = (written := line["atx"].rstrip()).rstrip("#")
            self._heading(start, len(line["hashes"]), bare if bare[-1:].isspace() else written)
        elif line["digit"]:
            self._heading(start, int(line["digit"]), line["html"].partition(">")[2])
        elif line["rule"]:
            self._underlined(start, done, 1 if line["rule"][0] == "=" else 2)
        elif line["fence"]:
            return self._end_of_fence(line)
        elif line["raw"]:
            closer = "-->" if line["raw"] == "!--" else f"</{line['raw']}>"
            return max(end, self._after(closer, start))
        elif line["entry"]:
            if self._entries and self._text[self._entries[-1].end : start].strip():
                self._end_contents()
            self._entries.append(Edit(start, min(end, len(self._text))))
        elif self._is_mdx and (start == done or self._text[start - 2] == "\n"):
            end = self._after("\n\n", start)
            self.edits.append(Edit(start, end))
        return end

    def _after(self, closer: str, start: int) -> int:
        found = self._text.find(closer, start)
        return found + len(closer) if found >= 0 else len(self._text)

    def _end_of_fence(self, line: re.Match[str]) -> int:
        indent, fence = len(line["indent"].expandtabs(4)), line["fence"]
        closer = rf"\n[ \t]{{0,{indent + 3}}}+{fence[0]}{{{len(fence)},}}+[ \t]*+(?=\n|\Z)"
        if indent > 3 or line["indent"].strip():  # in a list, it ends with its item
            closer += r"|(?=\n\S)"
        found = re.compile(closer).search(self._padded, line.end())
        return found.end() if found else len(self._padded)

    def _underlined(self, rule: int, done: int, level: int) -> None:
        """Take the paragraph above a rule as a heading."""
        start = rule
        while start > done and rule - start <= _LONGEST_HEADING:
            above, line = line_above(self._text, start)
            if not line.strip() or above < done:
                break
            if _OTHER_BLOCK.match(line):
                return
            start = above
        if not self._text.startswith(("    ", "\t"), start) and rule - start <= _LONGEST_HEADING:
            self._heading(start, level, self._text[start:rule])

    def _heading(self, start: int, level: int, written: str) -> None:
        written = written[:_LONGEST_HEADING].strip()
        written = re.sub(r"\{#[^{}]*\}$", "", written)  # an anchor
        if heading := " ".join(_shown(written).split()):
            self.sections.append(Section(start, level, heading))

    def _end_contents(self) -> None:
        if len(self._entries) >= _FEWEST_ENTRIES:
            self.edits.append(Edit(self._entries[0].start, self._entries[-1].end))
        self._entries = []


def _shown(written: str) -> str:
    """A heading's words, without their markup."""
    if not _MARKUP.search(written):
        return written
    tokens = markdown_parser().parseInline(written)[0].children or []
    texts = ("text", "code_inline", "text_special")
    words = (t.content if t.type in texts else " " * t.type.endswith("break") for t in tokens)
    return composed("".join(words))
