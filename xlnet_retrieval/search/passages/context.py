"""What a passage needs to be read alone: its title, its headings, and its table's header."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

from xlnet_retrieval.storage.snapshot import Entry

Syntax = Literal["plain", "markdown", "code"]

PATH_SEPARATOR = " > "
ROW = re.compile(r"(?! {4})[^\t\n]*+\t")
_NOT_A_ROW = re.compile(r"^(?: {4}[^\n]*+|[^\t\n]*+)\n", re.MULTILINE)
_FENCE = re.compile(r"[ \t]*+(?:(?:[-*+]|\d++[.)]) ++)?(`{3,}+(?![^\n]*`)|~{3,}+)(.*)")
_HEADER = re.compile(r"^[^\n|]*+\|.*+\n[ \t|:]*+-[ \t|:-]*+\n", re.MULTILINE)
_BAR = re.compile(r"(?<!\\)\|")
_ITEM = re.compile(r"[-*+] |\d++[.)] ")
# In characters. A title or a header may be as long as a document.
_LONGEST_LABEL, _LONGEST_LEAD = 200, 1200


def syntax_of(entry: Entry) -> Syntax:
    kind = json.loads(entry.metadata).get("type")
    if kind in ("md", "mdx") or entry.id.lower().endswith((".md", ".markdown")):
        return "markdown"
    return "code" if kind == "code" else "plain"


def split_headings(text: str, headings: Sequence[str]) -> tuple[list[str], str]:
    """Split a passage into those of `headings` that it begins with, and the rest of its text."""
    written = []
    while (parts := text.partition("\n"))[2] and (line := parts[0].strip("# ")) in ("", *headings):
        written.append(line)
        text = parts[2]
    return written, text


class Context:
    """Finds what stands above a place in one document's text."""

    def __init__(self, text: str, syntax: Syntax) -> None:
        self._text, self._syntax = text, syntax

    def prompt_text(self, title: str, section: Sequence[str], start: int, end: int) -> str:
        """The title and headings on one line, the lead, and the text. An open fence is closed."""
        text, above = self._text[start:end], (title, *section)
        written, _ = split_headings(text, above)
        labels = (" ".join(a[:_LONGEST_LABEL].split()) for a in above if a not in written)
        path = PATH_SEPARATOR.join(dict.fromkeys(filter(None, labels)))
        lead = self.lead(start)
        lead = lead if len(lead) <= _LONGEST_LEAD else ""
        fence = self._open_fence(end) if self._syntax == "markdown" else ""
        return "\n".join(filter(None, (path, lead + text, fence)))

    def lead(self, start: int) -> str:
        """The table header and empty cells, open fence or indent that `text[start:]` lacks."""
        line = self._text.rfind("\n", 0, start) + 1
        before = self._text[line:start]
        indent = "" if before.strip() else before
        if self._syntax == "markdown":
            return self._markdown_lead(line, start, indent)
        if self._syntax == "code" or not ROW.match(self._text, line):
            return indent
        text = self._text
        top = text.rfind("\n\n", 0, line) + 1
        top = max((other.end() for other in _NOT_A_ROW.finditer(text, top, line)), default=top)
        header = text[top : text.find("\n", top, line) + 1] if top < line else ""
        return header + "\t" * before.count("\t")

    def _markdown_lead(self, line: int, start: int, indent: str) -> str:
        text = self._text
        if fence := self._open_fence(start):
            return f"{fence}\n{indent}"
        top = text.rfind("\n\n", 0, line) + 1
        header = _HEADER.search(text, top, text.find("\n", start) + 1 or len(text))
        if header and header.start() < line:
            above = text[header.start() : min(header.end(), line)]
            return above + "|" * len(_BAR.findall(text[line:start].lstrip()))
        return "" if _ITEM.match(text, start) else indent

    def _open_fence(self, at: int) -> str:
        """The sign that opened the block of fenced code around an offset, if there is one."""
        block = bisect_right(self._fences, (at + 1,)) - 1
        return self._fences[block][2] if block >= 0 and at < self._fences[block][1] else ""

    @cached_property
    def _fences(self) -> list[tuple[int, int, str]]:
        """The start, the end and the opening sign of each block of fenced code."""
        found, opener = [], None
        lines = sorted({line for sign in ("```", "~~~") for line in self._lines_with(sign)})
        for fence in filter(None, (_FENCE.match(self._text, line) for line in lines)):
            if not opener:
                opener = fence
            elif fence[1].startswith(opener[1]) and not fence[2].strip():
                found.append((opener.end(), fence.end(1), opener[1]))
                opener = None
        return found + ([(opener.end(), len(self._text) + 1, opener[1])] if opener else [])

    def _lines_with(self, sign: str) -> Iterator[int]:
        """Yield the starts of the lines that hold a sign, far more quickly than a pattern would."""
        text, at = self._text, 0
        while (at := text.find(sign, at)) >= 0:
            yield text.rfind("\n", 0, at) + 1
            at = text.find("\n", at) + 1 or len(text)
