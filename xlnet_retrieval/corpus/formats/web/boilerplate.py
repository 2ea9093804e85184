"""A web page's boilerplate: menus, tables of contents and permalinks."""

import re
from collections.abc import Iterator

from selectolax.lexbor import LexborNode

MAIN = "body, main, [role=main]"
_MENUS = "nav, menu, [role=navigation], [role=menu], [role=menubar], [role=search], [role=doc-toc]"
# These are boilerplate only if they are mostly links: a restaurant's class="menu" is not.
_MARGIN_TAGS = ("header", "footer", "aside")
_MARGIN_NAME = re.compile(
    r"(?<![a-z])(?:nav(?:bar|igation|header|footer)?|breadcrumbs?|sidebar|toc|toctree|indextable"
    r"|table-?of-?contents|list-of-[a-z]+|pagination|pager)(?![a-z])|menu"
)
_MARGINS = "header, footer, aside, :is(div, section, table, ul, ol, dl, p, td):is([class], [id])"
_CONTENTS_TITLE = re.compile(r"(?i)(?:table of )?contents:?|on this page|in this article")
_PERMALINK_SIGNS = frozenset("¶§#🔗↩↑") | {"↩\ufe0e", "[edit]", "[source]"}
_PAGER_WORD = re.compile(r"(?i)\W{0,3}(?:prev|previous|next|up|home)(?: page| chapter)?\W{0,3}")
_PAGER_KEYS = ("p", "n", "u", "h")
_PAGER_LENGTH = 400  # room for the titles of the pages beside this one


def boilerplate(root: LexborNode) -> set[int]:
    """Find the elements that are no part of a page's text, and return their `mem_id`s."""
    found = set()
    density, main = _LinkDensity(root), with_ancestors(root, f"{MAIN}, article")
    for node in (*root.css(_MENUS), *density.margins(), *density.contents()):
        if node.mem_id not in main:  # a menu that was never closed holds the rest of the page
            found.add(node.mem_id)
    return found | {node.mem_id for node in density.navigation_links()}


def with_ancestors(root: LexborNode, holders: str) -> set[int]:
    """Return the `mem_id`s of the elements that match a selector, and of their ancestors."""
    found: set[int] = set()
    node: LexborNode | None
    for node in root.css(holders):
        while node is not None and node.mem_id not in found:
            found.add(node.mem_id)
            node = node.parent
    return found


class _LinkDensity:
    """Finds boilerplate by the share of an element's text that is in links."""

    def __init__(self, root: LexborNode) -> None:
        self._root = root
        # Nested elements are measured repeatedly, so the total work is capped.
        self._allowance = 20 * len(root.html or "")

    def margins(self) -> Iterator[LexborNode]:
        for node in self._root.css(_MARGINS):
            names = f"{node.attributes.get('class')} {node.id}".lower()
            if node.tag not in _MARGIN_TAGS and not _MARGIN_NAME.search(names):
                continue
            # A heading that links to itself is often wrapped in a <header>.
            if self._linked(node, "a[href]") > 0.5 and not self._wraps_heading(node):
                yield node

    def contents(self) -> Iterator[LexborNode]:
        """Yield the lists that only point into this page, each with its title."""
        for node in self._root.css("ul, ol, dl"):
            if node.parent and node.parent.tag in ("li", "dd"):
                continue
            title = node.prev
            while title is not None and not title.is_element_node:
                title = title.prev
            if title is not None and _CONTENTS_TITLE.fullmatch(self._text(title)):
                if self._linked(node, "a[href]") > 0.8:
                    yield from (title, node)
            elif self._linked(node, "a[href^='#']", least=3) > 0.9:
                yield node

    def navigation_links(self) -> Iterator[LexborNode]:
        """Yield permalinks, and bars of links such as Prev, Up, Home and Next."""
        bars: dict[int, list[LexborNode]] = {}
        for link in self._root.css("a[href]"):
            text, attributes = self._text(link), link.attributes
            if text in _PERMALINK_SIGNS:
                yield link
            elif (
                _PAGER_WORD.fullmatch(text)
                or attributes.get("accesskey") in _PAGER_KEYS
                or attributes.get("rel") in ("prev", "next", "up")
            ) and (bar := _block_around(link)):
                bars.setdefault(bar.mem_id, []).append(bar)
        for bar, *others in bars.values():
            if others and len(self._text(bar)) < _PAGER_LENGTH and not self._has_prose(bar):
                yield bar

    def _has_prose(self, bar: LexborNode) -> bool:
        if bar.css_first("h1, h2, h3, h4, h5, h6"):
            return True
        return not bar.css_first("a[accesskey], a[rel]") and self._linked(bar, "a[href]") <= 0.5

    def _wraps_heading(self, node: LexborNode) -> bool:
        text = self._text(node)
        heading = node.css_first("h1, h2, h3") if text else None
        return heading is not None and self._text(heading) == text

    def _linked(self, node: LexborNode, links: str, least: int = 1) -> float:
        """Return an element's link density: the share of its text that is in links."""
        size = len(self._text(node).replace(" ", ""))
        if not size or len(found := node.css(links)) < least:
            return 0
        return sum(len(self._text(link).replace(" ", "")) for link in found) / size

    def _text(self, node: LexborNode) -> str:
        if self._allowance < 0:
            return ""
        text = node.text()
        self._allowance -= len(text) if node.tag == "a" else len(node.html or "")
        return " ".join(text.split())


def _block_around(link: LexborNode) -> LexborNode | None:
    node = link.parent
    for _ in range(6):
        if node is None or node.tag in ("p", "div", "table", "ul"):
            return node
        node = node.parent
    return None
