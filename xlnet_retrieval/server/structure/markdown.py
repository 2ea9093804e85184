"""Elements from Markdown.

markdown-it parses, but gives no offsets within a line. So each word that it gives is looked for
in the source, from where the last one ended, and what lies between two is hidden markup.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from xlnet_retrieval.server.structure.elements import Element, Fragment, TextRun

# Without `text_join`, an entity or an escape stays a token of its own.
_PARSER = MarkdownIt().enable(["table", "strikethrough"]).disable("text_join")
_KINDS = {
    **{"p": "paragraph", "blockquote": "quote", "ul": "list", "ol": "list", "li": "item"},
    **{"table": "table", "tr": "row", "th": "cell", "td": "cell"},
    **{"strong": "strong", "em": "emphasis", "s": "struck", "a": "link"},
    **{f"h{level}": "heading" for level in range(1, 7)},
}
_DEEPEST = 24

_LINE_END = re.compile(r"\r\n?|\n")
_DEFINITION = re.compile(r"^ {0,3}\[[^\]\n]++\]: .*", re.MULTILINE)
_DESTINATION = re.compile(r"[^\]]*+\](?:\((?:[^()]|\([^()]*+\))*+\)|\[[^\]]*+\])?")
# Tags that only style. Others, such as <script> and the <T> of List<T>, are shown as text.
_STYLING = re.compile(
    r"""(<!--.*?(?:-->|\Z)
        | </?(?: a|b|br|center|code|details|div|em|h[1-6]|i|img|kbd|p|picture|small|source|span
               | strong|su[bp]|summary|u ) (?:\s[^<>]*+)? /?>)""",
    re.VERBOSE | re.DOTALL,
)
_HTML_HEADING = re.compile(r"\s*<h([1-6])\b.*</h\1>\s*$")
_WORDS = re.compile(r"[^\s|]+|\s+|\|")
_LETTER = re.compile(r"[^\W_]")


class Markdown:
    """One document, of which any fragment can be parsed alone."""

    def __init__(self, text: str) -> None:
        self._text = text

    def elements(self, fragment: Fragment) -> list[Element]:
        writer = _ElementWriter(fragment)
        writer.write(_PARSER.parse(fragment.text, {"references": dict(self._references)}))
        return writer.finish()

    @cached_property
    def _references(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        _PARSER.parse("\n\n".join(_DEFINITION.findall(self._text)), found)
        return dict(found.get("references", {}))


class _ElementWriter:
    def __init__(self, fragment: Fragment) -> None:
        self._fragment, self._text = fragment, fragment.text
        ends = (end.end() for end in _LINE_END.finditer(self._text))
        self._lines = [0, *ends, len(self._text)]
        self._open = [Element("")]
        self._numbers: list[int | None] = []  # of the next item of each open list
        self._done = self._at = self._limit = 0  # written up to; where to look, and how far

    def write(self, tokens: Iterable[Token]) -> None:
        for token in tokens:
            if token.map:
                self._at = max(self._at, self._lines[token.map[0]])
                self._limit = self._lines[token.map[1]]
            if token.nesting > 0:
                self._enter(token)
            elif token.nesting < 0:
                self._leave(token)
            else:
                self._leaf(token)

    def finish(self) -> list[Element]:
        self._open.append(rest := Element("paragraph"))
        self._hide(len(self._text))
        return self._open[0].children + ([rest] if rest.children else [])

    def _push(self, kind: str | None, value: int | str | None = None) -> None:
        """Open an element. With no kind, its children go to the one around it."""
        element = self._open[-1]
        if kind and len(self._open) < _DEEPEST:
            element.children.append(element := Element(kind, value=value))
        self._open.append(element)

    def _enter(self, token: Token) -> None:
        kind, href = _KINDS.get(token.tag), str(token.attrs.get("href", "")) or None
        self._push(kind, int(token.tag[1]) if kind == "heading" else href)
        if kind == "list":
            self._numbers.append(int(token.attrs.get("start", 1)) if token.tag == "ol" else None)
        elif kind == "item":
            self._push("marker")
            if (number := self._numbers[-1]) is None:
                self._add("•")
            else:
                self._numbers[-1] = number + 1
                (self._take if token.info == str(number) else self._add)(f"{number}{token.markup}")
            self._open.pop()

    def _leave(self, token: Token) -> None:
        self._open.pop()
        if token.tag in ("ul", "ol"):
            self._numbers.pop()
        elif token.tag == "a" and token.markup != "autolink":
            self._pass_destination()

    def _leaf(self, token: Token) -> None:
        match token.type:
            case "inline":
                self.write(token.children or ())
            case "softbreak" | "hardbreak":
                self._take("\n", " " if token.type == "softbreak" else "\n")
            case "text_special" if token.info == "entity":
                self._add(token.content)
                self._at = max(self._at, self._find(token.markup) + len(token.markup))
            case "html_inline":
                self._html(token.content)
            case "html_block":
                heading = _HTML_HEADING.match(token.content)
                self._push("heading" if heading else "paragraph", heading and int(heading[1]))
                self._html(token.content)
                self._open.pop()
            case "fence" | "code_block":
                self._at = max(self._at, self._lines[(token.map or [0])[0] + bool(token.markup)])
                self._within("code", re.split("(\n)", token.content.removesuffix("\n")))
            case "code_inline":
                self._within("literal", [token.content])
            case "hr":
                self._within("rule", [])
            case "image":
                self._push("image")
                self.write(token.children or ())
                self._open.pop()
                self._pass_destination()
            case _:
                self._take(token.content)

    def _within(self, kind: str, pieces: Iterable[str]) -> None:
        self._push(kind)
        for piece in pieces:
            self._take(piece)
        self._open.pop()

    def _html(self, source: str) -> None:
        for at, piece in enumerate(_STYLING.split(source)):
            if at % 2:
                self._at = max(self._at, self._find(piece) + len(piece))
                if piece.startswith("<br"):
                    self._add("\n")
            elif piece.strip():
                self._take(piece.strip("\n"))

    def _pass_destination(self) -> None:
        if found := _DESTINATION.match(self._text, self._at, self._limit):
            self._hide(found.end())

    def _find(self, piece: str) -> int:
        at = self._text.find(piece, self._at, self._limit)
        return at if at >= 0 else -len(piece) - 1

    def _take(self, piece: str, shown: str | None = None) -> None:
        """Find `piece` in the source and emit it with its offset, word by word if need be."""
        if not piece:
            return
        if (at := self._find(piece)) >= 0:
            self._hide(at)
            self._add(shown or piece, self._fragment.offset(at))
            self._at = self._done = at + len(piece)
        elif len(words := _WORDS.findall(piece)) > 1:  # it was changed: a line break, or "\|"
            for word in words:
                (self._add if word.isspace() else self._take)(word)
        else:
            self._add(shown or piece)

    def _hide(self, end: int) -> None:
        start = max(self._done, self._fragment.lead)
        if _LETTER.search(self._text, start, end):
            run = TextRun(self._fragment.offset(start), self._text[start:end], hidden=True)
            self._open[-1].children.append(run)
        self._at = self._done = end

    def _add(self, text: str, start: int | None = None) -> None:
        children = self._open[-1].children
        last = children[-1] if children and isinstance(children[-1], TextRun) else TextRun(None, "")
        if last.start is not None and not last.hidden and last.start + len(last.text) == start:
            last.text += text
        else:
            children.append(TextRun(start, text))
