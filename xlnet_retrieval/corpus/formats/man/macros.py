"""The man macro package, in which most pages on Linux are written."""

import re
from collections.abc import Callable
from functools import partial

from xlnet_retrieval.corpus.formats.man.escapes import GLUE
from xlnet_retrieval.corpus.formats.man.page import ManWriter, filled_in

_TERM = re.compile(r"[-+]{1,2}[\w\[<?#].{0,150}|[^\s.:]+(?:\.[^\s.:]+)*(?:[ ,]+[^\s.:]+){0,3}")


class ManPage(ManWriter):
    def __init__(self) -> None:
        super().__init__()
        self._awaiting: Callable[[str], None] | None = None  # takes the next line of text
        self._address = ""  # of the open link
        for name in ("B", "I", "SM", "SB"):
            self.macros[name] = lambda words: self.add(" ".join(words)) if words else None
        for name in ("BI", "BR", "IB", "IR", "RB", "RI"):  # two fonts in turn, with no spaces
            self.macros[name] = lambda words: self.add("".join(words))
        self.macros |= dict.fromkeys(("PP", "P", "LP", "HP"), self._paragraph)
        self.macros |= {
            "TH": self._title,
            "SH": partial(self._section, level=1),
            "SS": partial(self._section, level=2),
            "TP": lambda _: self._await(self.term),
            "TQ": lambda _: self._await(self.term),
            "IP": lambda words: self.term(words[0]) if words and words[0] else self.blank_line(),
            "RS": self._indent,
            "RE": self._outdent,
            "EX": lambda _: self.fill(False),
            "EE": lambda _: self.fill(True),
            "SY": self._synopsis,
            "YS": lambda _: self.flush(),
            "OP": lambda words: self.add(f"[{' '.join(words)}]"),
            "MR": lambda words: self.add(filled_in("{}({}){}", words)),
            **dict.fromkeys(("UR", "MT"), self._open_link),
            **dict.fromkeys(("UE", "ME"), self._close_link),
            **dict.fromkeys(("URL", "MTO"), self._link),
        }

    def add(self, text: str) -> None:
        super().add(text)
        if self._awaiting and not text.endswith(GLUE):
            take, self._awaiting = self._awaiting, None
            take(self.taken())

    def _await(self, take: Callable[[str], None]) -> None:
        self.flush()
        self._awaiting = take

    def _title(self, words: list[str]) -> None:
        self.title = self.title or filled_in("{}({})", words).removesuffix("()")

    def _section(self, words: list[str], level: int) -> None:
        self._await(partial(self.heading, level=level))
        if words:
            self.add(" ".join(words))

    def _synopsis(self, words: list[str]) -> None:
        self.flush()
        self.add(" ".join(words))

    def _paragraph(self, _: list[str]) -> None:
        self._awaiting = None
        self.end_item()
        self.end_terms(self.depth)

    def _indent(self, _: list[str]) -> None:
        """Begin an indented block. Pages made from DocBook or AsciiDoc put a term above one."""
        text = "".join(self.words).strip()
        if self.is_filled and not self.marker and len(text) < 200 and _TERM.fullmatch(text):
            self.term(self.taken())
        self.flush()
        self.depth += 1

    def _outdent(self, _: list[str]) -> None:
        self.end_terms(max(self.depth, 1))
        self.depth = max(self.depth - 1, 0)

    def _open_link(self, words: list[str]) -> None:
        self._address = "".join(words[:1])

    def _close_link(self, words: list[str]) -> None:
        self.add(f"<{self._address}>{''.join(words)}")

    def _link(self, words: list[str]) -> None:
        self.add(filled_in("{1} <{0}>{2}", words))
