"""reStructuredText: kept as written, but for comments, labels, contents and the bytes of images."""

import re
from dataclasses import replace

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.text.headings import by_style, underlined
from xlnet_retrieval.corpus.formats.text.lines import Edit, edited, image_edits, opening_title
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Section

# Labels, comments, and the directives that only steer Sphinx or lead to other pages.
_UNSHOWN = re.compile(
    r"""^\.\.[ ](?: _[^\n:]++:[ \t]*+$
                | (?: (?:toctree|contents|index|highlight|(?:current)?module|tabularcolumns)::
                    | (?![ ]*+(?:[_\[|]|[\w:.+-]{1,99}[ ]?::))(?=[ ]*+\S) )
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
_PROSE = re.compile(r"\n\n( *+)(?!\.\. )[^\w\n]*+\w")  # neither a directive nor a rule
_NO_TERM = -1  # the indent of a heading
_LONGEST_HEADING = 300


def read_rst(source: Source, text: str) -> Content:
    edits = [Edit(*found.span()) for found in _UNSHOWN.finditer(text)]
    content = edited(text, _sections(text), edits + image_edits(text))
    return replace(content, title=opening_title(content))


def _sections(text: str) -> list[Section]:
    lines = [
        line._replace(title=_INLINE.sub(lambda found: found[2] or found[4], line.title))
        for line in underlined(text)
        if len(line.title) <= _LONGEST_HEADING and len(line.rule) >= min(len(line.title), 4)
    ]
    found = [(section, _NO_TERM) for section in by_style(lines)]
    for term in _TERM.finditer(text):
        section = Section(term.start(), 2 if term[1] else 1, term[2].rstrip("\\, "))
        found.append((section, len(term[1])))
    found.sort(key=lambda pair: pair[0].start)
    ends = [*(section.start for section, _ in found), len(text)][1:]
    sections, level = [], 0
    around: list[tuple[Section, int]] = []  # the open sections, each with its indent
    for (section, indent), end in zip(found, ends, strict=True):
        if indent == _NO_TERM:
            level = section.level
        else:
            section = replace(section, level=level + section.level)
        around = [*(pair for pair in around if pair[1] < indent), (section, indent)]
        sections.append(section)
        # A term's description is indented. Prose further left is the outer section's again.
        for line in _PROSE.finditer(text, section.start, end) if len(around) > 1 else ():
            if around[0][1] < len(line[1]) <= around[-1][1]:
                around = [pair for pair in around if pair[1] < len(line[1])]
                sections.append(replace(around[-1][0], start=line.start(1)))
    return sections
