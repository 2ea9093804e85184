"""TeX and LaTeX: the words that are typeset, with formulas as written.

One pass turns commands into edits, so that each word keeps its line. pylatexenc knows the symbols.
"""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache

from pylatexenc.latex2text import LatexNodes2Text

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.text.lines import Edit, edited
from xlnet_retrieval.corpus.limits import Growth
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Section
from xlnet_retrieval.text import composed

_TOKEN = re.compile(
    r"""(?P<comment>^[ \t]*+%[^\n]*+\n?|%[^\n]*+)
      | \\verb\*?(?P<fence>[^\w\s])(?P<verb>[^\n]{0,500}?)(?P=fence)
      | (?P<math>\$\$[^$]{1,5000}+\$\$|\$(?:[^$\\\n]|\\.|\n(?!\n)){1,2000}+\$
                 |\\[(\[](?:[^\\]|\\[^()\[\]]){0,5000}+\\[)\]])
      | \\(?P<edge>begin|end)\s{0,9}\{(?P<environment>[A-Za-z]++)\*?\}
      | (?P<accent>\\(?:["'`^~=.]|[cuvHkr](?![A-Za-z])[ ]?)(?:\{(?:\w|\\[ij])\}|[A-Za-z]|\\[ij]\b))
      | \\(?P<command>[A-Za-z@]++)(?P<star>\*?)
      | (?P<sign>\\\\\*?(?:\[[-0-9.]++[a-z]{2}\])?|\\.|``|''|---?|[{}~&])""",
    re.VERBOSE | re.MULTILINE,
)
# In an address, a per cent sign begins no comment.
_BRACES = re.compile(r"\\(?:url|href|path)(?P<address>\{[^{}\n]*+\})|\\.|%[^\n]*+|[{}]")
_ARGUMENT = re.compile(r"(?:[ \t]*+\n?[ \t]*+\[[^\[\]]{0,300}+\])*+[ \t]*+\n?[ \t]*+(?=\{)")
_OPTION = re.compile(r"[ \t]*+\[([^\[\]]{0,300}+)\]")
_DEFINED = re.compile(
    r"""\s?\{?\\(?P<name>[A-Za-z@]++)\}?\s?
    (?: \[(?P<count>[0-9])\](?:\[(?P<default>[^\[\]]{0,99}+)\])? | (?:\#(?P<last>[1-9]))++ )?
    \s?(?=\{)""",
    re.VERBOSE,
)
_ALIAS = re.compile(r"\s?\\[A-Za-z@]++\s?=?\s?\\[A-Za-z@]++")
_CONDITION = re.compile(r"%[^\n]*+|\\(if(?!f\b|thenelse)[A-Za-z@]*+|else\b|fi\b)|\\.")
_SIGNS = {"``": "“", "''": "”", "--": "–", "---": "—", "~": " ", "{": "", "}": ""}
_SIGNS |= {rf"\{sign}": sign for sign in "%&$#_{}"} | {rf"\{sign}": " " for sign in " ,;:"}


def _counts(*groups: str) -> dict[str, int]:
    return {name: count for count, names in enumerate(groups, 1) for name in names.split()}


# How many of a command's arguments, and of an environment's, are not typeset.
_UNSHOWN = _counts(
    "label index usepackage documentclass includegraphics vspace hspace input include color "
    "bibliography bibliographystyle pagestyle thispagestyle href textcolor cline cmidrule "
    "hypersetup lstset graphicspath bibitem nocite phantom hphantom vphantom",
    "setlength setcounter addtolength addtocounter multicolumn multirow resizebox rule fontsize",
    "addcontentsline definecolor newenvironment renewenvironment",
)
_LAYOUTS = _counts("tabular longtable minipage thebibliography subfigure multicols", "tabularx")
_DEFINITIONS = {"newcommand", "renewcommand", "providecommand", "def", "gdef", "edef", "xdef"}
_DEFINITIONS |= {"DeclareMathOperator", "DeclareRobustCommand"}
_BYLINE = ("author", "affil", "affiliation", "institute", "address", "subtitle", "abstract")
_LEVELS = _counts("part", "chapter", "section", "subsection", "subsubsection", "paragraph")
_LITERAL = {"verbatim", "Verbatim", "lstlisting", "minted", "alltt"}
_FORMULAS = {"equation", "align", "gather", "multline", "eqnarray", "displaymath"}
_PICTURES = {"comment", "tikzpicture", "picture", "filecontents"}
_TABLES = ("tabular", "tabularx", "longtable")
_REFERENCE = re.compile(r"(?:[a-z]*cite[a-z]*|(?:eq|auto|page|[cC])?ref)")
_LONGEST_PHRASE = 500  # of a heading or a field of metadata
_MOST_NESTED = 8


@dataclass(frozen=True)
class _Macro:
    body: str
    count: int  # of its arguments
    default: str | None  # of its first argument, if that is optional


@dataclass
class _SharedState:
    """What the scan of a file shares with the scans of its macros and headings."""

    growth: Growth
    macros: dict[str, _Macro] = field(default_factory=dict)
    fields: dict[str, str] = field(default_factory=dict)
    byline: list[str] = field(default_factory=list)
    counters: list[int] = field(default_factory=lambda: [0] * len(_LEVELS))
    in_appendix: bool = False


def read_tex(source: Source, text: str) -> Content:
    state = _SharedState(Growth(len(text), source.path))
    scan = _TexScanner(text, state)
    content = edited(text, scan.sections, scan.edits)
    levels = sorted({section.level for section in content.sections})
    sections = tuple(replace(s, level=levels.index(s.level) + 1) for s in content.sections)
    title = state.fields.pop("title", "")
    return replace(content, title=title, sections=sections, metadata=state.fields)


class _TexScanner:
    def __init__(self, text: str, state: _SharedState, depth: int = 0) -> None:
        self.sections: list[Section] = []
        self.edits: list[Edit] = []
        self._text, self._state, self._depth = text, state, depth
        self._ends = _group_ends(text)
        self._open: list[tuple[str, int]] = []  # each environment, and the count of its items
        done = 0
        while token := _TOKEN.search(text, done):
            done, new = self._take(token)
            self._edit(token.start(), done, new)

    def _edit(self, start: int, end: int, new: str | None) -> None:
        if new is None:
            return
        if not new and self._text[start - 1 : start] in ("", "\n") and self._text[end - 1] != "\n":
            end += self._text.startswith("\n", end)  # a command alone on its line leaves no gap
        self.edits.append(Edit(start, end, new))

    def _take(self, token: re.Match[str]) -> tuple[int, str | None]:
        """Return where a token and its arguments end, and what is shown. None keeps them."""
        end = token.end()
        if token["command"]:
            return self._command(token)
        if token["edge"] == "begin":
            return self._begin(token["environment"], token.start(), end)
        if token["edge"]:
            del self._open[-1:]
            return len(self._text) if token["environment"] == "document" else end, ""
        if token["math"]:
            return end, None
        if token["accent"]:
            return end, _symbol(token[0])
        if token[0] == "&":
            return end, "\t" if self._open and self._open[-1][0] in _TABLES else "&"
        if token[0].startswith("\\\\"):
            return end, "" if self._text[end : end + 9].lstrip(" ").startswith("\n") else "\n"
        return end, token["verb"] or _SIGNS.get(token[0], "")

    def _begin(self, name: str, start: int, end: int) -> tuple[int, str | None]:
        if name == "document":
            self.edits, self.sections = [Edit(0, start)], []
            return end, "".join(f"{line}\n" for line in self._state.byline)
        self._open.append((name, 0))
        if name in _LITERAL | _FORMULAS | _PICTURES:
            closer = self._text.find(f"\\end{{{name}", end)
            closer = len(self._text) if closer < 0 else closer
            if name in _PICTURES:
                return closer, ""
            self._edit(start, end, "")
            return closer, None
        if name == "abstract":
            self.sections.append(Section(start, _LEVELS["section"], "Abstract"))
            return end, "Abstract\n"
        option = _OPTION.match(self._text, end)
        if option and re.fullmatch(r"[!htbpHc]+|.*=.*", option[1]):  # else a theorem's name
            end = option.end()
        return self._skip(end, _LAYOUTS.get(name, 0)), ""

    def _command(self, token: re.Match[str]) -> tuple[int, str | None]:
        name, end = token["command"], token.end()
        if name in self._state.macros and self._depth < _MOST_NESTED:
            return self._expand(self._state.macros[name], token)
        if name == "let" and (alias := _ALIAS.match(self._text, end)):  # it runs neither command
            return alias.end(), ""
        if name == "iffalse":
            return _end_of_false_branch(self._text, end), ""
        if name in _UNSHOWN:
            return self._skip(end, _UNSHOWN[name]), ""
        if name == "item":
            return self._item(end)
        if name in _DEFINITIONS and (defined := _DEFINED.match(self._text, end)):
            body, end = self._argument(defined.end(), len(self._text))
            # A redefined \section or \title is still read as a heading or a title.
            if defined["name"] not in (*_LEVELS, *_BYLINE, *_UNSHOWN, "title", "date", "item"):
                count = int(defined["count"] or defined["last"] or 0)
                self._state.macros[defined["name"]] = _Macro(body or "", count, defined["default"])
            return end, ""
        if name == "appendix":
            self._state.in_appendix, self._state.counters = True, [0] * len(_LEVELS)
        argument, after = self._argument(
            end, len(self._text) if name in _BYLINE else _LONGEST_PHRASE
        )
        if argument is not None and (shown := self._with_argument(token, argument)) is not None:
            return after, shown
        if name in ("footnote", "thanks", "and", "par", "newline", "quad", "qquad"):
            return end, " "
        if after > end and self._text.startswith("}{", after - 1):
            self.edits.append(Edit(after - 1, after + 1, " "))  # two arguments are two words
        symbol = _symbol(f"\\{name}") if after == end or argument == "" else ""
        # TeX drops the space after a command, as in "Stra\ss e".
        is_letter = len(symbol) == 1 and symbol.isalpha() and len(name) < 3
        return end + (is_letter and self._text.startswith(" ", end)), symbol

    def _expand(self, macro: _Macro, token: re.Match[str]) -> tuple[int, str]:
        """Return where a macro's call ends, and what its body typesets with those arguments."""
        arguments, end = [], token.end()
        if macro.default is not None:
            option = _OPTION.match(self._text, end)
            arguments.append(option[1] if option else macro.default)
            end = option.end() if option else end
        while len(arguments) < macro.count:
            argument, end = self._argument(end, len(self._text))
            arguments.append(argument or "")
        pieces = re.split(r"(?<![#\\])#([1-9])", macro.body)
        pieces[1::2] = ["".join(arguments[int(n) - 1 : int(n)]) for n in pieces[1::2]]
        self._state.growth.add(sum(map(len, pieces)) + 1)
        # The braces keep a command's name from fusing with the argument that follows it.
        body = "".join(re.sub(r"\\[A-Za-z@]++\Z", r"\g<0>{}", piece) for piece in pieces)
        scan = _TexScanner(body, self._state, self._depth + 1)
        self.sections += (replace(section, start=token.start()) for section in scan.sections)
        return end, edited(body, edits=scan.edits).text

    def _with_argument(self, token: re.Match[str], argument: str) -> str | None:
        name = token["command"]
        if name in _LEVELS:
            heading = f"{'' if token['star'] else self._number(name)} {self._shown(argument)}"
            if heading := heading.strip():
                self.sections.append(Section(token.start(), _LEVELS[name], heading))
            return f"{heading}\n"
        if name in ("title", "date", *_BYLINE):
            shown, fields = self._shown(argument), self._state.fields
            if shown and name in _BYLINE:
                self._state.byline.append(shown)
            if shown and name in ("title", "author", "date"):
                earlier = f"{fields[name]}, " if name == "author" and name in fields else ""
                fields[name] = (earlier + shown)[:_LONGEST_PHRASE]
            return shown
        if name in ("url", "path"):
            return argument
        return f"[{argument}]" if _REFERENCE.fullmatch(name) else None

    def _number(self, name: str) -> str:
        if name in ("part", "paragraph"):
            return ""
        level, counters = _LEVELS[name], self._state.counters
        counters[level - 1 :] = [counters[level - 1] + 1] + [0] * (len(_LEVELS) - level)
        if name == "subsubsection" and counters[1]:  # a book does not number these
            return ""
        first, *others = counters[1 if counters[1] else 2 : level]
        label = chr(ord("A") + (first - 1) % 26) if self._state.in_appendix else first
        return ".".join(map(str, (label, *others)))

    def _item(self, end: int) -> tuple[int, str]:
        if label := _OPTION.match(self._text, end):
            return label.end(), self._shown(label[1])
        if not self._open or self._open[-1][0] != "enumerate":
            return end, "-"
        self._open[-1] = ("enumerate", self._open[-1][1] + 1)
        return end, f"{self._open[-1][1]}."

    def _argument(self, start: int, longest: int = 0) -> tuple[str | None, int]:
        """Return the next argument in braces (None if it is missing or too long), and its end."""
        gap = _ARGUMENT.match(self._text, start)
        if gap is None or (end := self._ends.get(gap.end())) is None:
            return None, start
        is_short = end - gap.end() <= longest
        return self._text[gap.end() + 1 : end - 1] if is_short else None, end

    def _skip(self, start: int, count: int) -> int:
        for _ in range(count):
            start = self._argument(start)[1]
        return start

    def _shown(self, phrase: str) -> str:
        if self._depth < _MOST_NESTED:
            scan = _TexScanner(phrase, self._state, self._depth + 1)
            phrase = edited(phrase, edits=scan.edits).text
        return " ".join(phrase.split())


def _end_of_false_branch(text: str, start: int) -> int:
    depth = 0
    for found in _CONDITION.finditer(text, start):
        if not depth and found[1] in ("else", "fi"):
            return found.end()
        depth += (found[1] or "").startswith("if") - (found[1] == "fi")
    return len(text)


def _group_ends(text: str) -> dict[int, int]:
    """Map each opening brace's offset to the offset after its closing brace."""
    ends, opened = {}, []
    for brace in _BRACES.finditer(text):
        if brace["address"]:
            ends[brace.start("address")] = brace.end()
        elif brace[0] == "{":
            opened.append(brace.start())
        elif brace[0] == "}" and opened:
            ends[opened.pop()] = brace.end()
    return ends


@lru_cache(maxsize=4096)
def _symbol(command: str) -> str:
    """Return the letter or sign that a command typesets, or ""."""
    if command in ("\\TeX", "\\LaTeX", "\\BibTeX"):
        return command[1:]
    try:
        shown = composed(LatexNodes2Text().latex_to_text(command)).strip()
    except (AttributeError, IndexError, KeyError, TypeError):  # it wants arguments
        return ""
    return shown if len(shown) <= 3 and "%" not in shown and shown not in ("<>", "/") else ""
