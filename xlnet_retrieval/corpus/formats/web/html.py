"""HTML: the text that a visitor reads, without scripts, styles or menus."""

import re
from contextlib import suppress

from w3lib.encoding import html_body_declared_encoding, resolve_encoding, to_unicode

from xlnet_retrieval.corpus.decoding import codec_name, decoded, detect_encoding, with_line_feeds
from xlnet_retrieval.corpus.formats.builder import Content, TextBuilder
from xlnet_retrieval.corpus.limits import unpacked_cost
from xlnet_retrieval.corpus.places import Where
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import ConfigError

_CHARSET = re.compile(rb"""charset\s{0,9}=\s{0,9}["']?([\w.:-]{1,40})""", re.IGNORECASE)


def read_html(source: Source, data: bytes) -> Content:
    if len(data) > source.size:  # it was compressed
        source.limits.check_unpacked(unpacked_cost(data), source.size, source.path)
    return page_content(data, source.path, "", source)


def charset_in(headers: bytes) -> str:
    """Find the charset label in HTTP headers, or return ""."""
    found = _CHARSET.search(headers)
    return found[1].decode() if found else ""


def labelled_encoding(charset: str) -> str | None:
    """Name the encoding that a charset label means to a browser, or else to Python."""
    name = resolve_encoding(charset) if charset.isascii() else None
    if name and name != "replacement":
        return name
    with suppress(ConfigError):  # mail has some that the web has given up, such as cp850
        return codec_name(charset or None)
    return None


def web_text(data: bytes, place: Where, charset: str = "", encoding: str | None = None) -> str:
    """Decode content from the web or from mail. Its `charset` holds unless the bytes are Unicode.

    `encoding` is the user's, for content with no label. A bad byte becomes U+FFFD, as in a
    browser, since crawlers cut pages off in the middle of a character.
    """
    declared = labelled_encoding(charset) or "utf-8"
    # A file that an editor has saved again keeps its "utf-8" label, whatever its bytes now are.
    if not declared.startswith("utf-8") and detect_encoding(data, declared) == declared:
        return with_line_feeds(to_unicode(data, declared))
    return decoded(data, place, encoding, "replace")


def page_markup(data: bytes, place: Where, charset: str = "", encoding: str | None = None) -> str:
    """Decode a page. `charset` is from its HTTP or MIME header, and wins over its `<meta>`."""
    label = labelled_encoding(charset) or html_body_declared_encoding(data) or ""
    return web_text(data, place, label, encoding)


def page_content(data: bytes, place: Where, charset: str, source: Source) -> Content:
    """Extract a page's title, text and sections."""
    from xlnet_retrieval.corpus.formats.web.writer import write_html  # loads the parser

    builder, markup = TextBuilder(), page_markup(data, place, charset, source.encoding)
    return builder.content(write_html(builder, markup, place, source.hidden, is_page=True))
