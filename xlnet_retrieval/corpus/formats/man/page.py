"""What both macro packages share: filled and literal text, headings, terms and tables."""

import re
from collections.abc import Callable

from xlnet_retrieval.corpus.formats.builder import Content, TextBuilder
from xlnet_retrieval.corpus.formats.man.escapes import GLUE, unescaped
from xlnet_retrieval.corpus.formats.man.roff import RoffLine
from xlnet_retrieval.corpus.formats.man.tables import Table
from xlnet_retrieval.records import Section

Macro = Callable[[list[str]], object]  # takes the arguments, with their escapes replaced

_GLUED = re.compile(rf"(?<!\s)\s*+(?:{GLUE}\s*+)++")
_NUMBER = re.compile(r"\W{0,2}\d{1,3}\W{0,2}|\(?[a-z][.)]")
_LONGEST_TERM = 200
_DEEPEST_TERM = 4


def glued(text: str) -> str:
    return _GLUED.sub("", text) if GLUE in text else text


def filled_in(template: str, words: list[str]) -> str:
    """Format a macro's arguments, of which any may be missing."""
    return template.format(*words, *[""] * template.count("{"))


class ManWriter:
    """Writes requests into a TextBuilder. A subclass adds its package's macros."""

    def __init__(self) -> None:
        self.builder, self.title = TextBuilder(), ""
        self.words: list[str] = []  # of the block in hand
        self.is_filled = True
        self.marker = ""  # of the list item in hand
        self.depth = 0  # of indented blocks
        self._level = 0  # of the last section's heading
        self._terms: list[tuple[int, Section | None]] = []  # depth, and the section around it
        self._table: Table | None = None
        self.macros: dict[str, Macro] = {
            "br": lambda _: self.words.append("\n" * self.is_filled),
            "sp": lambda _: self.blank_line(),
            "nf": lambda _: self.fill(False),
            "fi": lambda _: self.fill(True),
            "so": self._refer,
            "TS": self._begin_table,
            "TE": self._end_table,
        }

    def take(self, request: RoffLine) -> None:
        if self._table is not None and request.name in ("", "T&"):
            self._table.take(request)
        elif not request.name:
            self.text_line(request.rest)
        elif macro := self.macros.get(request.name):
            macro([unescaped(argument) for argument in request.arguments])

    def text_line(self, line: str) -> None:
        if not line.strip():
            self.blank_line()
        else:
            self.words.append("\n" * (line[0] == " " and self.is_filled))
            self.add(unescaped(line))

    def add(self, text: str) -> None:
        """Add one line of the source to the block in hand."""
        if self._table is not None:
            self._table.add(text)
        else:
            self.words.append(text + (" " if self.is_filled else "\n"))

    def taken(self) -> str:
        """Return the text of the block in hand, and begin another."""
        text = glued("".join(self.words))
        self.words.clear()
        return text

    def blank_line(self) -> None:
        if self.is_filled:
            self.flush()
        else:
            self.words.append("\n")

    def fill(self, is_filled: bool) -> None:
        if is_filled != self.is_filled:
            self.flush()
        self.is_filled = is_filled

    def flush(self) -> None:
        if not (text := self.taken()).strip():
            return
        if self.marker:
            self.builder.item(text, self.marker)
        elif self.is_filled:
            self.builder.paragraph(text)
        else:
            self.builder.code(text.expandtabs())
        self.marker = ""

    def end_item(self) -> None:
        """End the block in hand. An item's number with no text below it is text itself."""
        self.flush()
        self.builder.paragraph(self.marker.strip("-"))
        self.marker = ""

    def heading(self, text: str, level: int) -> None:
        self.end_item()
        self.builder.heading(glued(text), level)
        self._level, self._terms, self.depth, self.is_filled = level, [], 0, True

    def term(self, written: str) -> None:
        """Begin a list's entry. An option or a name is a heading; a bullet or number is not."""
        self.end_item()
        self.end_terms(self.depth)
        term = " ".join(glued(written).split())
        if _NUMBER.fullmatch(term) and term[0] != "-":
            self.marker = term
        elif len(term) == 1 and term in "•·∙○□*-–—o+":
            self.marker = "-"
        elif len(term) > _LONGEST_TERM:
            self.builder.paragraph(term)
        elif term:
            self._terms.append((self.depth, self.builder.section))
            self.builder.heading(term, self._level + min(len(self._terms), _DEEPEST_TERM))

    def end_terms(self, depth: int) -> None:
        """Close the entries at a depth or deeper, so that what follows is in the outer section."""
        self.flush()
        while self._terms and self._terms[-1][0] >= depth:
            self.builder.resume(self._terms.pop()[1])

    def content(self) -> Content:
        self._end_table([])
        self.end_item()
        return self.builder.content(self.title)

    def _refer(self, arguments: list[str]) -> None:
        """Name the page that this one includes. That is a document of its own."""
        name, _, section = "".join(arguments).rpartition("/")[2].removesuffix(".gz").rpartition(".")
        self.add(f"See {name}({section})." if name and section[:1].isdigit() else "")

    def _begin_table(self, _: list[str]) -> None:
        self._end_table([])
        self.flush()
        self._table = Table()

    def _end_table(self, _: list[str]) -> None:
        for row in self._table.rows if self._table else ():
            self.builder.row(glued(" ".join(cell)) for cell in row)
        self.builder.end_block()
        self._table = None
