"""HTML: the text that a visitor reads, without scripts, styles or menus."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from xlnet_retrieval.corpus.decoding import UNICODE, decoded, detect_encoding, read_whole
from xlnet_retrieval.corpus.formats.builder import Content, TextBuilder
from xlnet_retrieval.corpus.places import Where
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Document

_CHARSET = re.compile(rb"""(?:charset|encoding)\s{0,9}=\s{0,9}["']?([\w.:-]{1,40})""", re.I)
_DECLARATION = re.compile(rb"<(?:meta|\?xml)\b[^<>]*", re.IGNORECASE)
# What browsers take these names to mean: pages that use them hold characters of the wider set.
_WIDER = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "tis-620": "cp874",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
_LEGACY = re.compile(r"cp(?:8|9|12)\d\d$|iso8859|iso2022|gb|big5|euc|koi8|mac-")


def read_html(source: Source, stream: BinaryIO) -> Iterator[Document]:
    data = read_whole(stream, source.path, source.limits)
    yield source.document_of(page_content(data, source.path, encoding=source.encoding))


def charset_in(content_type: bytes) -> str:
    found = _CHARSET.search(content_type)
    return found[1].decode() if found else ""


def web_text(data: bytes, place: Where, charset: str = "", encoding: str | None = None) -> str:
    """Decode content from the web. A declared `charset` holds unless the bytes are Unicode."""
    if not encoding and (declared := _legacy_codec(charset)):
        with suppress(ValueError):  # a name that the detector does not know
            encoding = detect_encoding(data, among=(*UNICODE, declared), otherwise=declared)
    return decoded(data, place, encoding, "replace")  # crawlers cut pages off mid-character


def _legacy_codec(charset: str) -> str:
    try:
        name = codecs.lookup(charset.lower().removeprefix("x-")).name
    except (LookupError, ValueError):
        return ""
    name = _WIDER.get(name, name)
    return name if _LEGACY.match(name) else ""


def page_markup(data: bytes, place: Where, charset: str = "", encoding: str | None = None) -> str:
    """Decode a page. `charset` is its server's word, and `encoding` the user's."""
    # The parser's own decoding garbles Windows-1252, declared as Latin-1 or not declared.
    declared = map(charset_in, _DECLARATION.findall(data[:8192]))
    return web_text(data, place, next(filter(None, declared), charset), encoding)


def page_content(
    data: bytes, place: Where, charset: str = "", encoding: str | None = None
) -> Content:
    """Extract a page's title, text and sections."""
    from xlnet_retrieval.corpus.formats.web.writer import write_html  # loads the parser

    builder = TextBuilder()
    title = write_html(builder, page_markup(data, place, charset, encoding), place)
    return builder.content(title)


def page_text(
    data: bytes, place: Where, charset: str = "", encoding: str | None = None
) -> tuple[str, str]:
    """Extract a page's title and text."""
    content = page_content(data, place, charset, encoding)
    return content.title, content.text
