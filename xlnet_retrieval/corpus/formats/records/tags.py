"""The loose SGML of TREC's documents and topics, which no XML parser accepts."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<!\[CDATA\[(?P<data>.*?)(?:\]\]>|\Z)"
    r"|<(?P<closing>/?)(?P<name>[A-Za-z][\w.:-]*+)(?P<rest>(?:[\s/][^<>]{0,999}+)?)>",
    re.DOTALL,
)
_ENTITY = re.compile(r"&#?\w{1,32};")
_TREC_ENTITIES = {"&hyph;": "-", "&blank;": " "}


class Piece(NamedTuple):
    """A tag, in lower case and with `/` if it closes, and the text that follows it."""

    tag: str
    attributes: str
    text: str
    offset: int


def pieces(markup: str) -> Iterator[Piece]:
    tag, attributes, offset, at = "", "", 0, 0
    texts: list[str] = []
    for found in _MARKUP.finditer(markup):
        texts += (_unescaped(markup[at : found.start()]), found["data"] or "")
        at = found.end()
        if found["name"]:
            yield Piece(tag, attributes, "".join(texts), offset)
            tag, attributes = found["closing"] + found["name"].lower(), found["rest"]
            offset, texts = found.start(), []
    yield Piece(tag, attributes, "".join(texts) + _unescaped(markup[at:]), offset)


def attribute(attributes: str, *names: str) -> str:
    pattern = rf"""\s(?:{"|".join(names)})\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))"""
    found = re.search(pattern, attributes, re.IGNORECASE)
    return _unescaped("".join(found.groups(""))).strip() if found else ""


def _unescaped(text: str) -> str:
    # Only with the semicolon: html.unescape would also change "cut&copy".
    return _ENTITY.sub(lambda name: _TREC_ENTITIES.get(name[0]) or html.unescape(name[0]), text)
