"""HTML: the text that a visitor reads, without scripts, styles or menus."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

from xlnet_retrieval.corpus.decoding import UNICODE, decoded, detect_encoding, read_whole
from xlnet_retrieval.corpus.places import Where, input_error
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Document

if TYPE_CHECKING:
    from selectolax.lexbor import LexborNode


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_UNREAD = _names(
    "head title script style noscript template iframe noembed select datalist rt rp annotation "
    "audio video canvas desc metadata"
)
_MENU_TAGS = _names("nav menu")
_MENU_ROLES = _names("navigation menu menubar search")
# These are menus only if they are mostly links: a restaurant's class="menu" is not.
_MARGIN_TAGS = _names("header footer aside")
_MARGIN_NAME = re.compile(r"(?<![a-z])(?:nav|navbar|navigation|breadcrumbs?|sidebar)(?![a-z])|menu")
_PARAGRAPHS = _names(
    "p h1 h2 h3 h4 h5 h6 blockquote pre table ul ol dl hr section article header footer main "
    "aside figure form fieldset address details"
)
_LINES = _names("div li dt dd tr br caption figcaption summary legend center textarea svg")
_CELLS = _names("td th button label img input text")
_GAPS = ("", " ", "\n", "\n\n")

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
_TAG = re.compile(r"<(/?)([a-zA-Z][a-zA-Z0-9-]*)")
_NEVER_NESTED = _names("br img hr input meta link wbr area col source p li dt dd tr td th option a")
_SELF_CLOSED = re.compile(r"<(script|title|style|textarea|iframe)\b([^<>]*)/>", re.IGNORECASE)
_MOST_OPEN_TAGS = 20_000  # parsing takes time in the square of the depth


def read_html(source: Source, stream: BinaryIO) -> Iterator[Document]:
    data = read_whole(stream, source.path, source.limits)
    title, text = page_text(data, source.path, encoding=source.encoding)
    yield source.document(text, title)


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


def page_text(
    data: bytes, place: Where, charset: str = "", encoding: str | None = None
) -> tuple[str, str]:
    """Extract a page's title and text. `charset` is its server's word, `encoding` the user's."""
    from selectolax.lexbor import LexborHTMLParser

    # The parser's own decoding garbles Windows-1252, declared as Latin-1 or not declared.
    declared = map(charset_in, _DECLARATION.findall(data[:8192]))
    markup = web_text(data, place, next(filter(None, declared), charset), encoding)
    _check_depth(markup, place)
    # In XHTML <script/> is whole, while in HTML it would hide the rest of the page.
    page = LexborHTMLParser(_SELF_CLOSED.sub(r"<\1\2></\1>", markup))
    headings = (page.css_first(selector) for selector in ("title:not(svg title)", "h1"))
    titles = (" ".join(heading.text().split()) for heading in headings if heading)
    return next(filter(None, titles), ""), _text(page.root) if page.root else ""


def _check_depth(markup: str, place: Where) -> None:
    if markup.count("<") <= _MOST_OPEN_TAGS:
        return
    opened: dict[str, int] = {}
    depth = -markup.count("/>")
    for tag in _TAG.finditer(markup):
        name = tag[2].lower()
        if name not in _NEVER_NESTED and (not tag[1] or opened.get(name)):
            step = -1 if tag[1] else 1
            opened[name] = opened.get(name, 0) + step
            depth += step
            if depth > _MOST_OPEN_TAGS:
                raise input_error(
                    place,
                    f"more than {_MOST_OPEN_TAGS:,} tags are open at once. "
                    "Close them, or save the page as text",
                )


def _text(root: "LexborNode") -> str:
    parts: list[str] = []
    gap = preformatted = 0  # `gap` is the widest break that is owed before the next words
    # A stack, since pages nest deeper than Python recurses. A name marks an element's end.
    pending: list[LexborNode | str] = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            gap = max(gap, _gap_at(node))
            preformatted -= node == "pre"
        elif node.is_text_node:
            raw = (node.text_content or "").replace("\u00ad", "")
            words = raw if preformatted else " ".join(raw.split())
            gap = max(gap, not preformatted and raw[:1].isspace())
            if words:
                parts += (_GAPS[gap], words)
                gap = int(not preformatted and raw[-1].isspace())
        elif node.is_element_node and (tag := node.tag):
            gap = max(gap, _gap_at(tag))
            if tag not in _UNREAD and not _is_furniture(node, tag):
                preformatted += tag == "pre"
                pending += (tag, *reversed(list(node.iter(include_text=True))))
    return "".join(parts).strip()


def _gap_at(tag: str) -> int:
    return 3 if tag in _PARAGRAPHS else 2 if tag in _LINES else int(tag in _CELLS)


def _is_furniture(node: "LexborNode", tag: str) -> bool:
    if tag in ("html", "body"):
        return False
    attributes = node.attributes
    if attributes.get("hidden", "until-found") != "until-found":
        return True
    if tag not in _MENU_TAGS and attributes.get("role") not in _MENU_ROLES:
        names = f"{attributes.get('class')} {attributes.get('id')}".lower()
        if tag not in _MARGIN_TAGS and not _MARGIN_NAME.search(names):
            return False
        linked = sum(len("".join(link.text().split())) for link in node.css("a[href]"))
        if linked * 2 <= len("".join(node.text().split())):
            return False
    # A menu that was never closed holds the rest of the page.
    return node.css_first("main, article") is None
