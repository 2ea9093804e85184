"""Markdown and MDX, kept as written apart from what a reader would not recognise.

Front matter, comments, tables of contents and the bytes of images are cut. Entities become their
characters, and an HTML table becomes a Markdown one.

Headings are found by a scan for the few lines that matter, since a whole parse would take many
times as long as the rest of reading. The tests compare it with a CommonMark parser.
"""

import html.entities
import re
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

from xlnet_retrieval.corpus.formats.builder import Content, TextBuilder
from xlnet_retrieval.corpus.formats.text.front_matter import front_matter
from xlnet_retrieval.corpus.formats.text.lines import (
    Edit,
    edited,
    image_edits,
    line_above,
    opening_title,
)
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Section
from xlnet_retrieval.text import composed

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_ITEM = r"(?:[-*+]|[0-9]{1,9}[.)])[ \t]++"
_LINE = re.compile(
    rf"""\n(?:
        [ ]{{0,3}}+(?: (?P<hashes>\#{{1,6}}+)(?P<atx>[ \t][^\n]*+|)
                     | (?P<rule>=++|-++)[ \t]*+
                     | <h(?P<digit>[1-6])\b(?P<html>[^\n]*)</h[1-6]>[ \t]*+
                     | (?P<table><table\b)[^\n]*+
                     | <(?P<raw>!--|(?:pre|script|style|textarea)\b)[^\n]*+ )
      | (?P<indent>[ \t]*+(?:{_ITEM})?)(?P<fence>`{{3,}}+(?![^\n]*`)|~{{3,}}+)[^\n]*+
      | (?P<entry>[ \t]*+{_ITEM}(?:[0-9.]++[ ])?\[[^\n\]]*+\]\(\#[^\n)]*+\)[ \t]*+)
      | (?P<module>(?:import|export)[ ][^\n]*+)
    )(?=\n|\Z)""",
    re.VERBOSE,
)
_OTHER_BLOCK = re.compile(rf" {{0,3}}(?:[>|<]|{_ITEM}|[*_ ]{{3,}}$)")
_MARKUP = re.compile(r"[\\`*\[<&~]|(?<![^\W_])_")
_CODE_SPAN = re.compile(r"(?<!`)`(?! )([^`]++)`(?!`)")
_ENTITY = re.compile(r"&#?\w{1,32}+;")
_INLINE_COMMENT = re.compile(r"<!--(?:[^\n<]|\n(?!\n)|<(?!!--)){0,999}?-->")
_CODE = re.compile(r"(`++)(?:[^`\n]|\n(?!\n)){1,999}+\1|\n(?<=\n\n)(?:(?: {4}|\t)[^\n]*+\n?)++")
_TABLE_TAG = re.compile(r"<(/?)table\b[^<>]*+>")
_SHOWN_FIELDS = ("subtitle", "description", "summary", "abstract")
_LONGEST_HEADING = 500
_FEWEST_ENTRIES = 3  # of a table of contents


def read_markdown(source: Source, text: str) -> Content:
    fields, body = front_matter(text, source)
    scan = _MarkdownScanner(text, body, source)
    # A page shows these above its text.
    shown = [value for key in _SHOWN_FIELDS if isinstance(value := fields.get(key), str)]
    opening = Edit(0, body, "".join(f"{value.strip()}\n\n" for value in shown))
    edits = [*([opening] if body else []), *scan.edits, *image_edits(text)]
    content = edited(text, scan.sections, edits)
    named = next((key for key in fields if key.lower() == "title"), "")
    title = " ".join(str(fields.pop(named, None) or "").split()) or _title(content, opening)
    return replace(content, title=title, metadata=fields)


def _title(content: Content, opening: Edit) -> str:
    blanked = " " * len(opening.new) + content.text[len(opening.new) :]
    return opening_title(replace(content, text=blanked))


@cache
def markdown_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt().enable(["table", "strikethrough"])


class _MarkdownScanner:
    """Finds the headings of a text, and what to cut from it, outside its blocks of code."""

    def __init__(self, text: str, start: int, source: Source) -> None:
        self.sections: list[Section] = []
        self.edits: list[Edit] = []
        # With a line feed in front, a match begins at the offset that its line has in `text`.
        self._text, self._padded, self._source = text, f"\n{text}", source
        self._entries: list[Edit] = []
        self._prose_start = done = start
        while line := _LINE.search(self._padded, done):
            done = self._take(line, done)
        self._end_contents()
        self._end_prose(len(text), len(text))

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
            end = self._end_of_fence(line)
            self._end_prose(start, end)
        elif line["table"]:
            return max(end, self._table(start))
        elif line["raw"]:
            closer = "-->" if line["raw"] == "!--" else f"</{line['raw']}>"
            after = self._after(closer, start)
            if closer == "-->" and self._text.endswith(closer, start, after):
                self.edits.append(Edit(start, after + self._text.startswith("\n", after)))
                self._end_prose(start, after)
            return max(end, after)
        elif line["entry"]:
            if self._entries and self._text[self._entries[-1].end : start].strip():
                self._end_contents()
            self._entries.append(Edit(start, min(end, len(self._text))))
        elif self._source.format == "mdx" and (start == done or self._text[start - 2] == "\n"):
            end = self._after("\n\n", start)
            self.edits.append(Edit(start, end))
        return end

    def _end_prose(self, end: int, next_start: int) -> None:
        """Decode entities and cut inline comments since the last fence, except within code."""
        start, self._prose_start = self._prose_start, next_start
        prose = self._text[start:end]
        if "<!--" not in prose and not _ENTITY.search(prose):
            return
        prose = _CODE.sub(lambda code: " " * len(code[0]), prose)
        self.edits += (
            Edit(start + comment.start(), start + comment.end())
            for comment in _INLINE_COMMENT.finditer(prose)
        )
        for entity in _ENTITY.finditer(prose):
            if entity[0][1] == "#" or entity[0][1:] in html.entities.html5:
                shown = re.sub(r"[|*_`]", r"\\\g<0>", html.unescape(entity[0]))
                self.edits.append(Edit(start + entity.start(), start + entity.end(), shown))

    @cached_property
    def _table_ends(self) -> dict[int, int]:
        ends, opened = {}, []
        for tag in _TABLE_TAG.finditer(self._text):
            if not tag[1]:
                opened.append(tag.start())
            elif opened:
                ends[opened.pop()] = tag.end()
        return ends

    def _table(self, start: int) -> int:
        """Rewrite the HTML table that opens a line, and return its end."""
        from xlnet_retrieval.corpus.formats.web.writer import write_html  # loads the parser

        if (end := self._table_ends.get(self._text.index("<", start))) is None:
            return start
        builder, source = TextBuilder(), self._source
        markup = markdown_parser().render(self._text[start:end])  # cells may hold Markdown
        write_html(builder, markup, source.path, source.hidden)
        blocks = map(_pipe_table, builder.content().text.split("\n\n"))
        self.edits.append(Edit(start, end, "\n\n".join(blocks)))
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


def _pipe_table(block: str) -> str:
    """Write rows of tab-separated cells as a Markdown table. Leave another block as it is."""
    if "\t" not in block or block.startswith(" "):
        return block
    rows = [row.replace("|", "\\|").split("\t") for row in block.split("\n")]
    rows[0] += [""] * (max(map(len, rows)) - len(rows[0]))
    rows.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _shown(written: str) -> str:
    """Strip the markup from a heading."""
    if not _MARKUP.search(_CODE_SPAN.sub(" ", written)):  # the parser is slow
        return _CODE_SPAN.sub(r"\1", written)
    tokens = markdown_parser().parseInline(written)[0].children or []
    texts = ("text", "code_inline", "text_special")
    words = (t.content if t.type in texts else " " * t.type.endswith("break") for t in tokens)
    return composed("".join(words))
