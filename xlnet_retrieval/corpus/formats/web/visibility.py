"""The elements that a page hides: by attribute, by inline style, or by its own style sheets."""

import re
from collections.abc import Iterator
from contextlib import suppress

from selectolax.lexbor import LexborNode, SelectolaxError

_HIDING = re.compile(
    r"(?:^|;)\s*+(?:display\s*+:\s*+none|visibility\s*+:\s*+(?:hidden|collapse))\b", re.IGNORECASE
)
_SHOWING = re.compile(
    r"(?:^|;)\s*+(?:display\s*+:\s*+(?!none)|visibility\s*+:\s*+visible)", re.IGNORECASE
)
_CSS_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_CSS_PIECE = re.compile(r"([^{}]*+)([{}]|\Z)")
_MOST_RULES = 300  # each is matched against the whole page


def hidden_elements(root: LexborNode) -> list[LexborNode]:
    """List the hidden elements. One that any rule shows, as on a wide screen, is not hidden."""
    hiding, showing = _selectors(root)
    by_sheet = {node.mem_id: node for node in _matches(root, hiding)}
    for node in _matches(root, showing if by_sheet else []):
        by_sheet.pop(node.mem_id, None)
    found = root.css("[hidden]:not([hidden=until-found])")
    for node in root.css("[style]"):
        style = node.attributes.get("style") or ""
        if _HIDING.search(style):
            found.append(node)
        elif _SHOWING.search(style):
            by_sheet.pop(node.mem_id, None)
    return [*found, *by_sheet.values()]


def _selectors(root: LexborNode) -> tuple[list[str], list[str]]:
    """Collect the selectors of the rules that always hide, and of those that may show."""
    hiding, showing = [], []
    for sheet in root.css("style"):
        if sheet.parent is not None and sheet.parent.tag == "noscript":
            continue
        media = sheet.attributes.get("media") or "all"
        blocks = [] if media.strip() in ("all", "screen") else [f"@media {media}"]
        for text, brace in _CSS_PIECE.findall(_CSS_COMMENT.sub("", sheet.text())):
            if brace == "{":
                blocks.append(text.rpartition(";")[2].strip())
            elif brace and blocks:
                selector = blocks.pop()
                if not blocks and _HIDING.search(text):
                    hiding.append(selector)
                elif _SHOWING.search(text) and blocks[-1:] != ["@media print"]:
                    showing.append(selector)
    # With some rules unread, what is shown cannot be told, so nothing is taken to be hidden.
    return (hiding, showing) if len(hiding) + len(showing) <= _MOST_RULES else ([], [])


def _matches(root: LexborNode, selectors: list[str]) -> Iterator[LexborNode]:
    for selector in selectors:
        with suppress(SelectolaxError):  # one that only a browser knows, such as ::before
            yield from root.css(selector)
