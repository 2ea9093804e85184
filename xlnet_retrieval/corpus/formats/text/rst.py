"""reStructuredText: kept as written, but for labels, contents and the bytes of images."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

from xlnet_retrieval.corpus.formats.text.headings import by_style, underlined
from xlnet_retrieval.corpus.formats.text.lines import (
    Edit,
    edited,
    image_edits,
    opening_title,
    whole_text,
)
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Document, Section

# Labels, and the directives that only steer Sphinx or lead to other pages.
_UNSHOWN = re.compile(
    r"""^\.\.[ ](?: _[^\n:]++:[ \t]*+$
                | (?:toctree|contents|index|highlight|(?:current)?module|tabularcolumns)::
                  [^\n]*+(?:\n++[ \t][^\n]*+)*+ )\n*+""",
    re.VERBOSE | re.MULTILINE,
)
# What Sphinx shows as a term with an anchor, above its description.
_TERM = re.compile(
    r"^( *+)\.\. (?:\w+:)?(?:function|class|(?:class|static)?method|attribute|data|exception"
    r"|decorator|type|macro|(?:cmd)?option|envvar|confval|setting):: ++(\S[^\n]{0,300})",
    re.MULTILINE,
)
_INLINE = re.compile(
    r"(?::[\w:.-]{1,40}:)?(`{1,2})[~!]?([^`]+?)(?: <[^`<>]*>)?\1_{0,2}|(?<!\w)(\*{1,2})(\w[^*]*)\3"
)
_LONGEST_HEADING = 300


def read_rst(source: Source, stream: BinaryIO) -> Iterator[Document]:
    text = whole_text(source, stream)
    edits = [Edit(*found.span()) for found in _UNSHOWN.finditer(text)]
    content = edited(text, _sections(text), edits + image_edits(text))
    # Users' filters know these files by the type "txt".
    yield replace(source, format="txt").document_of(replace(content, title=opening_title(content)))


def _sections(text: str) -> list[Section]:
    lines = [
        line._replace(title=_INLINE.sub(lambda found: found[2] or found[4], line.title))
        for line in underlined(text)
        if len(line.title) <= _LONGEST_HEADING and len(line.rule) >= min(len(line.title), 4)
    ]
    found = [(section, False) for section in by_style(lines)]
    for term in _TERM.finditer(text):
        found.append((Section(term.start(), 2 if term[1] else 1, term[2].rstrip("\\, ")), True))
    sections, level = [], 0
    for section, is_term in sorted(found, key=lambda pair: pair[0].start):
        level = level if is_term else section.level
        sections.append(replace(section, level=level + section.level) if is_term else section)
    return sections
